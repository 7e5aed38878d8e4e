"""Runs evaluations behind the commands of `evaluate.launch`, such as `ssh gpu1` or `srun --gres=gpu:1`.

`Launchers` (launchers.py) keeps a worker alive behind each entry. A `Connection` (connection.py) runs the entry, and
talks over its standard input and output to serve.py on the host, which first installs what bundle.py has packed.
"""
