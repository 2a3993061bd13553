import argparse

import uvicorn

import turnkeep
from examples.chat_app.app import create_app

parser = argparse.ArgumentParser(description="A multi-user chat, at http://127.0.0.1:8000.")
parser.add_argument("--url", help="where to store; default $TURNKEEP_URL, else ./turnkeep.db")
parser.add_argument("--model", help="a real model, as LangChain names it; needs its key")
parser.add_argument("--port", type=int, default=8000)
args = parser.parse_args()

with turnkeep.connect(args.url) as keep:
    uvicorn.run(create_app(keep, args.model), port=args.port)
