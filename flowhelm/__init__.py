"""Flowhelm: an OpenFlow controller suite."""

import os

# onnxruntime reports its use to Microsoft unless this is set before anything imports it.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
