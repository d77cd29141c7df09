"""Starts Metered Chat. A Hugging Face Space runs this file, and Gradio's tools look for `demo` in it."""

import os
import sys

from chatbot.cli import main as cli

arguments = cli.parser().parse_args(sys.argv[1:] if __name__ == "__main__" else [])
if arguments.command:
    cli.main()
    sys.exit()

if os.environ.get("SPACES_ZERO_GPU"):
    import spaces

    @spaces.GPU
    def never_called() -> None:
        """ZeroGPU starts only an app that has such a function. Nothing here uses the GPU."""


demo = cli.create_app(arguments.model)

if __name__ == "__main__":
    cli.serve(demo, arguments)
