"""Cases recorded from TensorFlow 2.19, and the programs that make and run them. From tests/:

python -m golden.generate golden/cases.jsonl.xz             # needs TensorFlow
python -m golden.generate /tmp/fresh.jsonl.xz --count 20000 --seed 7
TENSORD_BINARY=... python -m golden.run /tmp/fresh.jsonl.xz
"""
