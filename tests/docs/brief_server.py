#!/usr/bin/env python3
"""Stands for infer-server in a block of commands: starts it on a free port, asks it one thing, and stops it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "peer"))
from support.serving import Server

with Server(*sys.argv[1:], "--host", "127.0.0.1", "--port", 0) as server:
    server.ok("/health")
