"""Judges a published speed-up of Shopify's liquid (MIT), which hangs on a template that ends in `{`.

    python -m benchmarks.behaviour.liquid GIT_DIR_OF_LIQUID RUBY

The observer knows nothing of that fault: it cuts the templates of liquid's tests short. RUBY is 3.4 or newer.
It exits with 1 unless the hang is found, with its input.
"""

import sys
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.behaviour.projects import commit, ratchet, sh

BASE, PUBLISHED = "5fa36267", "b7ae55f7"
START = """\
$LOAD_PATH.unshift("lib")
require "liquid"
random = Random.new(Integer(ENV["RATCHET_SEED"]))
sources = Dir["test/**/*_test.rb"].map { |path| File.read(path, encoding: "UTF-8") }
templates = sources.flat_map { |text| text.scan(/'([^'\\n]*\\{[{%][^'\\n]*)'/).flatten }
"""
BENCH = """\
pages = Dir["performance/tests/**/*.liquid"].map { |path| File.read(path, encoding: "UTF-8") }
pages.shuffle(random: random).each { |page| 12.times { Liquid::Template.parse(page) rescue nil } }
"""
OBSERVE = """\
$stdout.sync = true
templates.sample(300, random: random).each do |template|
  p(short = template[0, random.rand(template.size + 1)])
  p((Liquid::Template.parse(short).render rescue $!.class))
end
"""


def main(git, ruby, folder):
    (root := Path(folder, "liquid")).mkdir()
    sh(f"git archive {BASE} | tar --no-same-owner -xC {root}", git)
    table = {"editable": ["/lib/"], "metric": {"name": "wall_seconds", "goal": "minimize"}}
    table |= {"evaluate": {"run": f"{ruby} bench.rb"}, "behaviour": {"observe": f"{ruby} observe.rb"}}
    sh(f"git archive -o {folder}/published.tar {PUBLISHED} lib", git)
    table |= {
        "agent": {"command": f"tar --no-same-owner -xf {folder}/published.tar"},
        "team": {"repair": False},
    }
    files = {"bench.rb": START + BENCH, "observe.rb": START + OBSERVE, "program.md": "Faster."}
    commit(root, files | {"ratchet.toml": tomli_w.dumps(table)})
    ratchet(root, "run", "--experiments", 1)
    print(said := " ".join(ratchet(root, "show", 1).partition("Diff")[0].split()))
    return "hangs" in said and '{"' in said


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not main(*sys.argv[1:], folder))
