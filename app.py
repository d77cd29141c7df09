"""Starts Metered Chat. A Hugging Face Space runs this file, and Gradio's tools look for `demo` in it."""

import sys

from chatbot import cli

arguments = cli.parser().parse_args(sys.argv[1:] if __name__ == "__main__" else [])
if arguments.command:
    cli.main()
    sys.exit()

demo = cli.create_app(arguments.model)

if __name__ == "__main__":
    cli.serve(demo, arguments)
