"""The kinds of project that `init` recognises. Where a project is of several kinds, the earlier one decides."""

from ratchet.run import compiled
from ratchet.setup.folder import Folder
from ratchet.setup.guess import Guess, Kind, mark

_VARIABLES = r"""(?P<variables>(?:\b\w+=(?:"[^"]*"|'[^']*'|\S*) +)*)"""
_CARGO = rf"{_VARIABLES}(?P<cargo>cargo(?: \+\S+)?)"
_CARGO_FLAGS = (
    r"(?P<flags>(?: +(?:(?:--(?:bin|example|bench|test|package|features|profile|manifest-path|target)|-[pF])[ =]"
    r"""(?:"[^"]*"|'[^']*'|[^\s;&|]+)|--?(?!no-run)[a-z][\w-]*))*)"""
)
_BUILD_FOLDER = r"(?:^|[\s/])(?P<folder>[\w-]*build[\w-]*)/"
_CMAKE = "cmake -S . -B {folder} -DCMAKE_BUILD_TYPE=Release && cmake --build {folder}"
_MAKEFILE, _PACKAGE, _TESTS = r"(GNUm|M|m)akefile", r"package\.json", r"(.*/)?(test_\w*|\w*_test)\.py"
_TOOLS = "--quiet --target .ratchet-tools {build_requires}"
_INSTALL_TOOLS = f"{{python}} -B -m pip install {_TOOLS} || uv pip install {_TOOLS}"
_FETCH = "CARGO_NET_OFFLINE=false cargo fetch"  # `setup` gets the `env` that keeps the other steps offline
_MESON = "meson setup --reconfigure --buildtype=release {folder} && meson compile -C {folder}"
# The wheel is unpacked into the copy. Its modules also go beside their sources, which a script there imports first.
_WHEEL = """PATH="$PWD/.ratchet-tools/bin:$PATH" PYTHONPATH="$PWD/.ratchet-tools" {python} -c "
import os, pathlib, shutil, {build_backend} as backend
os.mkdir('.ratchet-site')
wheel = backend.build_wheel(os.environ['TMPDIR'])
shutil.unpack_archive(os.path.join(os.environ['TMPDIR'], wheel), '.ratchet-site', 'zip')
for made in pathlib.Path('.ratchet-site').glob('*/**/*'):
    place = made.relative_to('.ratchet-site')
    if made.is_file() and place.parent.is_dir() and not place.exists():
        shutil.copy(made, place)
\""""
_METHOD, _FILE = r"program\.md", r"[\w./-]+\.\w+"
_EDIT_ONLY = (
    rf"(?i)(?<!not )(?<!n't )(?<!never )\b(?:edit|modify|change) +(?:only +)?`(?P<path>{_FILE})`"
    rf"|`(?P<other>{_FILE})`[^.`\n]*\b(?:only )?file (?:that )?you (?:may |can )?(?:edit|modify)"
)
_LAUNCH = (
    r"(?i)(?<!not )(?<!n't )\b(?:run|launch)\b[^`.\n]*`"
    r"(?P<command>(?:uv run|python[\d.]*|bash|sh|node) (?!prepare)[^`>|\n]*[^`>|\s])"
)
_AIM = (
    r"(?i)\b(?:(?:get|reach|achieve) the (?:low|high)est|m(?:in|ax)imi[sz]e(?: the)?) +[`*]*"
    r"(?P<name>\w+(?=`)|[a-z]\w*_\w+|\w+(?=\**\.))"
)
_CONFIG = r"(conf(igs?)?/.*|(conf|h?params|train)[\w-]*)\.ya?ml"

# An evaluator catches a candidate's errors and scores them as 0, which would pass for a measurement.
_EVALUATE = """result = evaluator.evaluate('{file}')
metrics = getattr(result, 'metrics', result)
said = metrics if metrics.get('combined_score') else {**getattr(result, 'artifacts', {}), **metrics}
errors = [text for name, text in said.items() if name.startswith('error') and isinstance(text, str) and text]
sys.exit(' '.join(': '.join(errors).split())) if errors else print(metrics)
"""


def _python(program: str) -> str:
    return f'{{python}} -c "\n{program}"'


KINDS = (
    Kind(
        "a task of another autoresearch tool",
        marks=(mark(r"autoresearch\.(sh|md)"),),
        editable=(
            Guess(
                "{path}",
                r"autoresearch\.md",
                r"^ *[-*] +[`*]*(?P<path>(?!autoresearch\.)[\w.][^`\s:,]*)",
                section="Files in Scope",
            ),
        ),
        run=(Guess("bash {file}", r"autoresearch\.sh"),),
        metric=(
            Guess("{name}", r"autoresearch\.md", r"(?i)^[-* ]*primary(?: metric)?\W+(?P<name>[\w./-]*\w)"),
        ),
        program=(Guess("{file}", r"autoresearch\.md", unless="program.md"),),
        checks=(Guess("bash {file}", r"autoresearch\.checks\.sh"),),
        link=(mark(r"autoresearch(\.checks)?\.sh"),),
    ),
    Kind(
        "a task that program.md describes",
        marks=(mark(_METHOD, _EDIT_ONLY),),
        editable=(Guess("{path}{other}", _METHOD, _EDIT_ONLY),),
        run=(Guess("{command}", _METHOD, _LAUNCH),),
        metric=(Guess("{name}", _METHOD, _AIM),),
    ),
    Kind(
        "an OpenEvolve task",
        marks=(mark(r"initial_program\.\w+"), mark(r"evaluator\.py", r"^def evaluate\(")),
        editable=(mark(r"initial_program\.\w+"),),
        run=(
            Guess(
                _python("import runpy, sys, evaluator\nrunpy.run_path('{file}')\n" + _EVALUATE),
                r"initial_program\.py",
            ),
            Guess(_python("import sys, evaluator\n" + _EVALUATE), r"initial_program\.\w+"),
        ),
        metric=(Guess("combined_score", r"evaluator\.py", "combined_score"),),
        task=("config.yaml", "prompt", "system_message"),
    ),
    Kind(
        "a C extension",
        marks=(mark(r"setup\.py|pyproject\.toml", r"\bext[_-]modules\b"),),
        build=(
            Guess("{python} setup.py build_ext --inplace", r"setup\.py"),
            Guess("{python} -c 'import setuptools; setuptools.setup()' build_ext --inplace"),
        ),
        makes_modules=True,
        # pip builds in an environment of its own, so the user's often lacks setuptools, or has an old one.
        build_tools=(
            _INSTALL_TOOLS,
            "PYTHONPATH=.ratchet-tools {build}",
        ),
    ),
    Kind(
        "a maturin project",
        marks=(mark(r"pyproject\.toml", r"^build-backend *=.*maturin"),),
        editable=(Guess("src/", r"src/.*\.rs"),),
        run=(Guess("{python} {file}", r"bench\w*\.py"),),
        setup=(Guess(f"{_FETCH} && ({_INSTALL_TOOLS})"),),
        build=(Guess(_WHEEL.replace("{build_backend}", "maturin")),),
        cache=(Guess("target"),),
        checks=(Guess("{python} -m pytest -q -x", _TESTS),),
        env={"CARGO_NET_OFFLINE": "true", "PYTHONPATH": ".ratchet-site"},
    ),
    Kind(
        "a meson-python project",
        marks=(mark(r"pyproject\.toml", r"^build-backend *=.*mesonpy"),),
        setup=(Guess(_INSTALL_TOOLS.replace("{build_requires}", "{build_requires} ninja")),),
        build=(
            Guess(
                _WHEEL.replace("{build_backend}", "mesonpy").replace(
                    "['TMPDIR'])", "['TMPDIR'], {'build-dir': 'build'})"
                )
            ),
        ),
        cache=(Guess("build"),),
        env={"PYTHONPATH": ".ratchet-site"},
    ),
    Kind(
        "a Meson project",
        marks=(mark(r"meson\.build"),),
        sources=compiled.SOURCE.pattern,
        editable=(Guess("src/", r"src/.*\.(c|cc|cpp|cu)"),),
        build=(Guess(_MESON, run=_BUILD_FOLDER), Guess(_MESON.replace("{folder}", "build"))),
        cache=(Guess("{folder}", run=_BUILD_FOLDER), Guess("build")),
        checks=(
            Guess(
                "meson test -C {folder} --print-errorlogs",
                r"(.*/)?meson\.build",
                r"^ *test\(",
                run=_BUILD_FOLDER,
            ),
        ),
    ),
    Kind(
        "a Cargo project",
        marks=(mark(r"Cargo\.toml"),),
        sources=r"\.rs$|Cargo\.toml$",
        editable=(Guess("src/", r"src/.*\.rs"),),
        run=(Guess("cargo run --release", r"src/main\.rs"), Guess("cargo bench", r"benches/.*\.rs")),
        setup=(Guess(_FETCH, r"Cargo\.toml", r"^\[.*(dependencies|workspace).*\n\s*[^\s\[]"),),
        build=(
            Guess("{variables}{cargo} build{flags}", run=rf"{_CARGO} run{_CARGO_FLAGS}"),
            Guess(
                "{variables}{cargo} {verb} --no-run{flags}",
                run=rf"{_CARGO} (?P<verb>bench|test){_CARGO_FLAGS}",
            ),
            Guess("cargo build --release --example {name}", run=r"target/release/examples/(?P<name>[\w-]+)"),
            Guess("cargo build", run="target/debug/"),
            Guess("cargo build --release"),
        ),
        cache=(Guess("target"),),
        checks=(Guess("cargo test --quiet"),),
        env={"CARGO_NET_OFFLINE": "true"},
    ),
    Kind(
        "a Go module",
        marks=(mark(r"go\.mod"),),
        sources=r"\.go$",
        editable=(Guess("*.go, !*_test.go"),),
        run=(Guess("go test -run='^$' -bench=. ./...", r".*_test\.go", r"^func Benchmark"),),
        setup=(Guess("go mod download", r"go\.mod", r"^require\b"),),
        build=(Guess("go build ./..."),),
        checks=(Guess("go test ./...", r".*_test\.go"),),
    ),
    Kind(
        "a Make project",
        marks=(mark(_MAKEFILE),),
        sources=compiled.SOURCE.pattern,
        editable=(Guess("src/", r"src/.*\.(c|cc|cpp)"),),
        run=(Guess("make --silent {target}", _MAKEFILE, r"^(?P<target>bench(mark)?) *:"),),
        build=(
            Guess(
                "make {target}",
                _MAKEFILE,
                r"^{target} *:",
                run=r"(?:^|[\s;&|])(?:\./|(?=\w+/))(?P<target>[\w./-]+)",
            ),
            Guess("make"),
        ),
        # Without the compiler's lists of headers, make would miss the edit of one.
        cache=(Guess("{folder}", _MAKEFILE, r"(?s)\A(?=.*-MM?D\b).*?\b(?P<folder>build|obj)\b"),),
        checks=(Guess("make {target}", _MAKEFILE, r"^([\w-]+ )*(?P<target>test|check)( [\w-]+)* *:"),),
    ),
    Kind(
        "a CMake project",
        marks=(mark(r"CMakeLists\.txt"),),
        sources=compiled.SOURCE.pattern,
        editable=(Guess("src/", r"src/.*\.(c|cc|cpp|cu)"),),
        build=(Guess(_CMAKE, run=_BUILD_FOLDER), Guess(_CMAKE.replace("{folder}", "build"))),
        cache=(Guess("{folder}", run=_BUILD_FOLDER), Guess("build")),
        checks=(
            Guess(
                "ctest --test-dir {folder} --output-on-failure --no-tests=error",
                r"CMakeLists\.txt",
                "enable_testing|CTest",
                run=_BUILD_FOLDER,
            ),
        ),
    ),
    Kind(
        "an npm package",
        marks=(mark(_PACKAGE),),
        sources=r"\.[cm]?[jt]sx?$",
        editable=(Guess("{folder}/", r"(?P<folder>src|lib)/.*\.[cm]?[jt]s"), mark(r"index\.[cm]?[jt]s")),
        run=(Guess("npm run --silent {script}", _PACKAGE, r'"(?P<script>bench(mark)?)" *: *"(?![\^~\d])'),),
        setup=(
            Guess("npm ci --ignore-scripts", r"package-lock\.json", "node_modules/", unless="node_modules"),
        ),
        build=(Guess("npm run build", _PACKAGE, r'"build" *: *"'),),
        checks=(Guess("npm test", _PACKAGE, r'"test" *: *"(?!echo)'),),
    ),
    Kind(
        "a Hydra application",
        marks=(mark(r"(\w+/)?\w+\.py", r"@hydra\.main"),),
        editable=(Guess("{folder}/", r"(?P<folder>(\w+/)?conf(igs?)?)/.*\.ya?ml"), mark(_CONFIG)),
        run=(
            Guess("{python} {file}", r"(\w+/)?train\w*\.py", r"@hydra\.main"),
            Guess("{python} {file}", r"(\w+/)?\w+\.py", r"@hydra\.main"),
        ),
        outputs=(Guess("outputs/"),),
    ),
    Kind(
        "a script with a YAML config",
        marks=(mark(_CONFIG), mark(r"(train|main|run)\w*\.py", r"yaml\.\w*load|OmegaConf\.load")),
        editable=(mark(_CONFIG),),
        run=(Guess("{python} {file}", r"(train|main|run)\w*\.py", r"yaml\.\w*load|OmegaConf\.load"),),
    ),
    Kind(
        "a Python package",
        marks=(
            mark(r"pyproject\.toml|setup\.(py|cfg)|pytest\.ini|tests?/.*\.py|test_\w+\.py"),
            mark(r".*\.py"),
        ),
        sources=r"\.(pyx?|c|cc|cpp)$",
        editable=(
            Guess(
                "{package}/, !{package}/{tests}/",
                r"(?!test|doc|bench|example)(?P<package>(src/)?\w+)/(?P<tests>tests?)/__init__\.py",
            ),
            Guess("{package}/", r"(?P<package>src/\w+)/__init__\.py"),
            Guess("{package}/", r"(?!test|doc|bench|example|script)(?P<package>\w+)/__init__\.py"),
        ),
        run=(Guess("{python} {file}", r"bench\w*\.py"),),
        checks=(
            Guess("{python} -m pytest -q -x", _TESTS),
            # unittest passes when it finds no test, so it is pointed at a folder that has one of its kind.
            Guess(
                "{python} -m unittest discover -s ./{folder}",
                r"(?P<folder>tests?/|)test\w*\.py",
                r"^class .*\bTestCase\b",
            ),
        ),
    ),
    Kind(
        "a Python script",
        marks=(Guess("", run=r"python|\.py\b"),),
        profile=(
            Guess(
                "{start} -m cProfile -s tottime {rest}",
                run=r"^(?P<start>(\w+=\S* )*(uv run )?\S*python[\d.]*) (?P<rest>(-m )?[\w.][^|;&\n]*)$",
            ),
            Guess("uv run python -m cProfile -s tottime {rest}", run=r"^uv run (?P<rest>\S+\.py[^|;&\n]*)$"),
        ),
    ),
)

_COMPILE = (
    rf"(?:{compiled.COMPILER}|go build|cargo build|cmake|\S*python\S* setup\.py build_ext|npm run build)"
)
_FLAGS_AND = r"(?: [^;&|\n]*)?&& *"

# Commands that compile before they run, with what `build` and `run` become. `make` counts if a path follows it.
TIMED_COMPILERS = (
    (rf"((?:{_COMPILE}{_FLAGS_AND}|make{_FLAGS_AND}(?=\S*/))+)(.+)", r"\1", r"\2"),
    (r"go run (\.\S*|\S+\.go(?: \S+\.go)*)((?: .*)?)", r"go build -o .ratchet-main \1", r"./.ratchet-main\2"),
)


def recognise(folder: Folder, run: str = "") -> list[Kind]:
    """List the kinds of project that the folder holds."""
    return [kind for kind in KINDS if all(guess.values(folder, {"run": run}) for guess in kind.marks)]
