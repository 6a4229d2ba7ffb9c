"""The classifier behind HTTP: python app.py prints its port, and serves."""

import socket

import numpy as np
import uvicorn
from fastapi import FastAPI, Request
from service import Classifier

app = FastAPI()
classifier = Classifier()


@app.post("/classify")
async def classify(request: Request):
    pixels = np.frombuffer(await request.body(), np.uint8).reshape(96, 96, 3)
    return {"classes": classifier.classify(pixels)}


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        print(listener.getsockname()[1], flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="warning")).run([listener])
