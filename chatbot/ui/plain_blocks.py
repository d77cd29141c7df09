"""Blocks whose values are plain JSON. None is ever taken for a file, and none is kept after its event.

Left alone, Gradio searches every input and output for file references and downloads the URL in any that it
finds, which makes an app a download relay. It also keeps each tab's last values, however large.
"""

from enum import Enum
from typing import Any

import gradio as gr


class PlainBlocks(gr.Blocks):
    async def process_api(self, *args: Any, **given: Any) -> dict[str, Any]:
        # With a root path, each frame is searched once more, for file URLs to complete.
        given["root_path"] = None
        return await super().process_api(*args, **given)

    async def preprocess_data(
        self, block_fn: Any, inputs: list[Any], state: Any, explicit_call: bool = False
    ) -> list[Any]:
        self.validate_inputs(block_fn, inputs)
        pairs = zip(block_fn.inputs, inputs, strict=False)
        return [state[block._id] if block.stateful else value for block, value in pairs]

    async def postprocess_data(self, block_fn: Any, predictions: Any, state: Any) -> list[Any]:
        if block_fn.postprocess:
            return await super().postprocess_data(block_fn, predictions, state)
        values = [predictions] if len(block_fn.outputs) == 1 else predictions
        return [None if isinstance(value, Enum) else value for value in values]  # the end of a stream
