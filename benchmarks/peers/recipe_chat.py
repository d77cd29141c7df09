"""The usual tutorial: Blocks, ChatTongyi, RunnableWithMessageHistory and a yield per chunk."""

import json
from pathlib import Path

import gradio as gr
from langchain_community.chat_models import ChatTongyi
from langchain_core.chat_history import InMemoryChatMessageHistory
from langchain_core.messages import convert_to_messages
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.runnables.history import RunnableWithMessageHistory

earlier = json.loads(Path("history.json").read_text())
histories = {}


def history_of(session_id):
    if session_id not in histories:
        histories[session_id] = InMemoryChatMessageHistory(messages=convert_to_messages(earlier))
    return histories[session_id]


prompt = ChatPromptTemplate(
    [("system", "You are a helpful assistant."), ("placeholder", "{history}"), ("human", "{user_input}")]
)
chain = RunnableWithMessageHistory(
    prompt | ChatTongyi(model="qwen-plus", streaming=True) | StrOutputParser(),
    history_of,
    input_messages_key="user_input",
    history_messages_key="history",
)


def answer(message, shown, request: gr.Request):
    shown = [*shown, {"role": "user", "content": message}, {"role": "assistant", "content": ""}]
    for chunk in chain.stream(
        {"user_input": message}, {"configurable": {"session_id": request.session_hash}}
    ):
        shown[-1]["content"] += chunk
        yield "", shown


with gr.Blocks() as demo:
    chat, box = gr.Chatbot(earlier), gr.Textbox()
    box.submit(answer, [box, chat], [box, chat])
demo.launch()
