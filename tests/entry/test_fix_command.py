"""``--fix`` and ``--diff``."""

import json
import shlex
import subprocess
import sys
import textwrap

import pytest

POOL = """
    import multiprocessing, os, sys

    def main():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(pool.map(lambda n: n + 1, [1, 2]))
    {after}
    if __name__ == "__main__":
        main()
"""


def pool(after=""):
    return POOL.format(after=after)


def plainly(folder, name="script.py"):
    return subprocess.run([sys.executable, name], cwd=folder, capture_output=True, text=True, check=False).stdout


def test_fix_applies_what_is_safe_and_leaves_the_rest_until_it_is_asked(command, tmp_path):
    source = pool("    print(pickle.loads(pickle.dumps(rows)))").replace(
        "os, sys", "pickle\n    rows = (n for n in [4])"
    )
    done = command(source, "--fix", "script.py")
    left = (tmp_path / "script.py").read_text()
    assert (done.returncode, "lambda" in left, "(n for n in [4])" in left) == (1, False, True)
    assert "1 finding can be fixed only with --review" in done.stderr
    assert " --fix --review script.py\n" in done.stderr
    done = command(left, "--fix", "--review", "--json", "last.json", "script.py")
    assert (done.returncode, plainly(tmp_path)) == (0, "[2, 3]\n[4]\n")
    assert '"findings": []' in (tmp_path / "last.json").read_text()


def test_a_report_fits_a_screen_and_ends_with_the_command_that_repairs_it(command, tmp_path):
    source = """
        import multiprocessing, sqlite3, sys, threading

        class Rows:
            def __init__(self):
                self.db = sqlite3.connect("hunter2.db")
                self.lock = threading.Lock()
                self.double = lambda n: n * 2

            def read(self):
                with self.lock:
                    return self.double(self.db.execute("select 4").fetchone()[0])

        if __name__ == "__main__":
            with multiprocessing.Pool(1) as pool:
                print(pool.apply(Rows().read), sys.argv[1:])
    """
    own = ["--name", "it's $HOME", "--diff"]
    lines = command(source, "--target=spawn", "--json", "r.json", "script.py", *own).stderr.splitlines()
    start = next(number for number, line in enumerate(lines) if "Pickling fails" in line)
    assert len(lines) - start <= 45
    assert '   script.py:6 │ self.db = sqlite3.connect("…")' in lines
    assert "hunter2" not in str([it["source"] for it in json.loads((tmp_path / "r.json").read_bytes())["findings"]])
    words = shlex.split(lines[-1])
    words = words[words.index("--fix") :]
    assert words == ["--fix", "--review", "--target=spawn", "--json", "r.json", "script.py", *own]
    assert command(source, *words).stdout.endswith(f"8 {own}\n")


def test_it_stops_after_three_rounds_and_the_help_says_so(command, tmp_path):
    source = "import pickle, types\n" + "".join(
        f"job{n} = types.SimpleNamespace(keys=dict(a={n}).keys())\npickle.dumps(job{n})\n" for n in range(4)
    )
    done = command(source, "--fix", "--review", "script.py")
    assert (done.returncode, done.stderr.count("  repairs job")) == (1, 3)
    assert "stops after 3 rounds" in done.stderr
    assert "three rounds at most" in " ".join(command("", "--help").stdout.split())


@pytest.mark.parametrize("harm", ["sys.exit(3)", "os._exit(3)"])
def test_a_round_that_makes_it_worse_is_taken_back(command, tmp_path, harm):
    source = pool(f"if 'lamb' + 'da' not in open(__file__).read(): {harm}")
    done = command(source, "--fix", "--review", "script.py")
    assert (done.returncode, (tmp_path / "script.py").read_text()) == (1, textwrap.dedent(source))
    assert "round 1 was taken back" in done.stderr


def test_a_later_fault_of_the_program_keeps_the_fix_and_the_status(command, tmp_path):
    done = command(pool("    sys.exit(3)"), "--fix", "--review", "script.py")
    assert (done.returncode, plainly(tmp_path)) == (3, "[2, 3]\n")


def test_one_round_meets_every_loader_under_a_target_also_without_workers(command, tmp_path):
    loops = "".join(f"    print(list(DataLoader([1], collate_fn=lambda rows: rows[0] + {n})))\n" for n in range(4))
    source = f"from torch.utils.data import DataLoader\nif __name__ == '__main__':\n{loops}"
    done = command(source, "--fix", "--review", "--target", "spawn", "script.py")
    assert (done.returncode, done.stderr.count("picklecheck: round")) == (0, 1), done.stderr
    assert done.stdout == "[1]\n[2]\n[3]\n[4]\n" * 3
    assert "lambda" not in (tmp_path / "script.py").read_text()


@pytest.mark.parametrize(
    "save",
    [str.encode, lambda text: ("\ufeff" + text.rstrip()).replace("\n", "\r\n").encode()],
    ids=["plain", "BOM, CRLF and no last newline"],
)
def test_diff_writes_only_a_patch_that_git_takes_and_equals_the_fix(command, tmp_path, save):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (folder := tmp_path / "below").mkdir()
    file, original = folder / "my träin.py", save(textwrap.dedent(pool("print('noise')")))
    file.write_bytes(original)
    argv = [sys.executable, "-m", "ipython_pickleviz", "--diff", file.name]
    done = subprocess.run(argv, cwd=folder, capture_output=True, check=False)
    assert (done.returncode, done.stdout[:6], file.read_bytes()) == (1, b"--- a/", original)
    assert b"this patch has not been run" in done.stderr
    subprocess.run(["git", "apply"], input=done.stdout, cwd=folder, check=True)
    patched = file.read_bytes()
    file.write_bytes(original)
    assert command("", "--fix", "--review", str(file)).returncode == 0
    assert file.read_bytes() == patched != original


@pytest.mark.parametrize("options", [["--review"], ["--fix", "--exit-zero"], ["--kernel", "python3"]])
def test_options_that_make_no_sense_together(command, options):
    done = command("print('ran')", *options, "script.py")
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)


def test_a_last_run_that_does_not_reach_the_call_is_not_clean(command):
    done = command(pool("if os.path.exists('done'): sys.exit()\n    open('done', 'w')"), "--fix", "script.py")
    assert (done.returncode, "did not reach the calls" in done.stderr) == (1, True)


SPLIT = """
    import multiprocessing, random
    HELD_OUT = {}

    def main():
        with multiprocessing.Pool(1) as pool:
            print(pool.map(lambda n: HELD_OUT[n], range(8)))

    if __name__ == "__main__":
        main()
"""


def test_a_round_is_kept_after_real_runs_under_both_start_methods(command):
    done = command(SPLIT.format("list(range(8))"), "--fix", "--review", "--target", "spawn", "script.py")
    last = done.stderr.splitlines()[-1]
    assert (done.returncode, done.stdout.count("[0, 1, 2")) == (0, 2), done.stderr
    assert ("It also ran under spawn" in last, "by spawn gave the same results" in last) == (True, True), last


def test_a_round_after_which_spawned_workers_give_other_data_is_taken_back(command, tmp_path):
    source = SPLIT.format("list(range(8))").replace("HELD_OUT[n]", "hash(str(n))")
    done = command(source, "--fix", "--review", "--target", "spawn", "script.py")
    assert (done.returncode, (tmp_path / "script.py").read_text()) == (1, textwrap.dedent(source))
    assert "round 1 was taken back: it would change your data" in done.stderr
    assert "calls `hash()`" in done.stderr.splitlines()[-1]
