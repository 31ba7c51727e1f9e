"""Continues a text from Python: make shared && python3 examples/binding.py build/libinfer.so model.gguf 'Dear Sir,'"""

import ctypes
import os
import sys
from ctypes import c_char_p, c_int, c_void_p

MOST_TOKENS = 32


class Error(ctypes.Structure):
    _fields_ = (("code", c_int), ("message", ctypes.c_char * 256))


library_path, model_path, prompt = sys.argv[1:]
infer = ctypes.CDLL(library_path)
error_pointer = ctypes.POINTER(Error)
for function, result, arguments in (
    (infer.infer_load, c_void_p, (c_char_p, c_void_p, error_pointer)),
    (infer.infer_context_new, c_void_p, (c_void_p, c_void_p, error_pointer)),
    (infer.infer_prompt, c_int, (c_void_p, c_char_p, error_pointer)),
    (infer.infer_next, c_char_p, (c_void_p, error_pointer)),
    (infer.infer_context_free, None, (c_void_p,)),
    (infer.infer_model_free, None, (c_void_p,)),
):
    function.restype, function.argtypes = result, arguments

error = Error()
model = infer.infer_load(os.fsencode(model_path), None, error)
context = model and infer.infer_context_new(model, None, error)
if context and infer.infer_prompt(context, prompt.encode(), error):
    for _ in range(MOST_TOKENS):
        text = infer.infer_next(context, error)
        if text is None:
            break
        print(text.decode(), end="", flush=True)
    print()
infer.infer_context_free(context)
infer.infer_model_free(model)
sys.exit(error.message.decode() if error.code else 0)
