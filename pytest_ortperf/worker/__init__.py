"""The measured process. It needs only numpy and onnxruntime, so that it runs under another interpreter."""
