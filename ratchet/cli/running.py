"""Commands that use the evaluator or its files: run, verify and gc."""
