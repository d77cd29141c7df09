"""The chat as a LangChain Runnable."""
