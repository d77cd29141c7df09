from chatbot.errors import ChatError


class ToolServerError(ChatError):
    """An MCP server cannot be started or reached, or has stopped answering."""
