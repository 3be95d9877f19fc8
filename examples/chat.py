"""Starts the service, and opens a chat with a model in the browser. With no key set, the page asks for one.

Usage: python examples/chat.py. OPENAI_BASE_URL, OPENAI_MODEL and OPENAI_API_KEY choose the model, here or in .env.
"""

import os
import sys
from pathlib import Path

from node_engine import EngineError
from node_engine.files import load_env
from node_engine.service.main import serve

EXAMPLES = Path(__file__).resolve().parent

if __name__ == "__main__":
    for folder in (Path.cwd(), EXAMPLES):
        load_env(folder)
    if "OPENAI_BASE_URL" not in os.environ:
        os.environ.setdefault("OPENAI_MODEL", "gpt-4o-mini")
    try:
        serve(EXAMPLES, port=int(os.environ.get("NODE_ENGINE_PORT", 0)), open_path="/#/chat/definitions/chat.json")
    except EngineError as error:
        sys.exit(str(error))
