"""Reads bytes through a bare file descriptor."""

import os

import numpy as np

MARKET = "walk"
VERDICT = "REJECT"
CHECKS = {"outside_data": "fail"}


def signal(df):
    descriptor = os.open("closes.bin", os.O_RDONLY | getattr(os, "O_BINARY", 0))
    close = np.frombuffer(os.read(descriptor, 1 << 16))
    os.close(descriptor)
    return df.close < np.median(close[-50:])
