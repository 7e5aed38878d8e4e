"""Reads numbers from what a step printed. Start with `MetricReader` in metrics.py.

passage.py decides which number a name means, among those that key_values.py, documents.py, tables.py and
benchmark_lines.py find.
"""
