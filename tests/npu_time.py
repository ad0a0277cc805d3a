"""Qualcomm's estimate of a model's milliseconds, asked for with no code of onnxfit's.

python npu_time.py MODEL RESULT.json
"""

import csv
import json
import sys
from pathlib import Path

import onnxruntime as ort
import onnxruntime_qnn as qnn

QNN = "QNNExecutionProvider"
OPTIONS = {
    "backend_path": qnn.get_qnn_htp_path(),
    "soc_model": "52",
    "htp_arch": "73",
    "vtcm_mb": "8",
    "htp_graph_finalization_optimization_mode": "3",
    "offload_graph_io_quantization": "0",
    "profiling_level": "basic",
}

model, result = sys.argv[1], Path(sys.argv[2])
profile = result.with_suffix(".csv")
profile.unlink(missing_ok=True)
ort.register_execution_provider_library(QNN, qnn.get_library_path())
options = ort.SessionOptions()
devices = [each for each in ort.get_ep_devices() if each.ep_name == QNN]
options.add_provider_for_devices(devices, OPTIONS | {"profiling_file_path": str(profile)})
ort.InferenceSession(model, options, enable_fallback=0)
rows = csv.reader(profile.read_text().splitlines())
result.write_text(json.dumps([int(row[2]) / 1000 for row in rows if row[-1].endswith("exec time us)")]))
