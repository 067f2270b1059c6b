#!/bin/bash
# A notebook is one process without a launcher.
CUDA_VISIBLE_DEVICES=0,1 python notebook.py
