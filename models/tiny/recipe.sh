#!/bin/sh
# Makes the model that is committed as models/tiny.gguf again, as build/tiny.gguf. Needs Python 3.9 or later.
set -eu
cd "$(dirname "$0")/../.."
text_checksum='3258801957 24000263'

make train
models/tiny/text.py >build/tiny.txt
[ "$(cksum <build/tiny.txt)" = "$text_checksum" ] || echo 'This is not the text of the committed model.' >&2
build/infer-train build/tiny.txt build/tiny.gguf --template models/tiny/template.jinja \
    --vocabulary 1536 --width 96 --batch 4 --steps 5000 --report 500
