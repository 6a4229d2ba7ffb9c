"""The classifier behind HTTP: uvicorn app:app"""

import numpy as np
from fastapi import FastAPI, Request
from service import Classifier

app = FastAPI()
classifier = Classifier()


@app.post("/classify")
async def classify(request: Request):
    pixels = np.frombuffer(await request.body(), np.uint8).reshape(96, 96, 3)
    return {"classes": classifier.classify(pixels)}
