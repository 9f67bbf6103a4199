"""Runs a command once for each allocation or write, which fails, and judges how the run ends."""

import bisect
import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import time
from dataclasses import dataclass, field

from model_files import read_tree
from seeded_sample import sample, seed

NAMES_CAUSE = re.compile(
    "out of memory|allocate (heap )?memory|memory allocation|no more memory|disk is full"
    "|no space left|temporarily unavailable|cannot write to standard output$",
    re.I | re.M,
)
CHANGING = re.compile(
    r'"(\w*id|created(_at)?|\w*cache\w*|\w+_(ms|per_second|duration)|prompt_n|input_tokens'
    r'|id_slot|n_erased|memory_bytes|used|peak|limit)"'
    r':("\S*?"|[\d.e+]+)'
    r'|,"draft_n\w*":\d+'
)
DROPPED = "the connection was closed"
LAST_RESPONSE = "resp_LAST"  # in a request, it stands for the id of the latest response


@dataclass
class Scenario:
    arguments: list
    files: dict = field(default_factory=dict)  # that are in its folder at first
    stdin: str = ""
    env: dict = field(default_factory=dict)
    requests: list = field(default_factory=list)  # a server's: each a path, a body and any headers
    changing: str = "$^"  # the parts of its output that differ from run to run
    resumes: bool = False  # it keeps what it has done, for the next run


@dataclass
class Point:
    kind: str
    thread: int
    number: int
    calls: list

    @classmethod
    def parse(cls, line):
        kind, thread, number, *calls = line.split()
        return cls(kind, int(thread), int(number), calls)


def sample_points(points, borders):
    """With a seed, some of each kind in each request, whose points start at `borders`."""
    if not seed():
        return points
    # A point is named by a call that is new in it, so that scenarios choose alike in shared code.
    cases, seen = [], set()
    for index, point in enumerate(points):
        if news := [call for call in point.calls if call not in seen and call[:3] != "lib"]:
            seen.update(news)
            cases.append((point, news[0], (point.kind, bisect.bisect(borders, index))))
    return [case[0] for case in sample(cases, lambda case: case[1], lambda case: case[2])]


@dataclass
class Run:
    status: int
    out: str
    err: str
    points: list
    files: dict
    answers: list  # for each request, its attempts


def ask(connection, response_ids, path, body, own_headers=None):
    """Returns the headers and the text, or else an error's text."""
    path = path.replace(LAST_RESPONSE, response_ids[-1])
    body = body and json.dumps(body).replace(LAST_RESPONSE, response_ids[-1])
    try:
        connection.request("GET" if body is None else "POST", path, body, own_headers or {})
        response = connection.getresponse()
        text = response.read().decode()
    except (OSError, http.client.HTTPException):
        connection.close()
        return DROPPED
    if response.status >= 500 or (response.status == 200 and re.search(r'"error":[{"]', text)):
        return text
    response_ids += re.findall(r'"id":"(resp_\w+)"', text)
    headers = {name: response.headers[name] for name in response.headers}
    kept = [item for item in headers.items() if item[0] not in ("Date", "Content-Length")]
    return response.status, kept, CHANGING.sub("", text)


class Sweep:
    def __init__(self, program, folder, scenario):
        self.program, self.folder, self.scenario = program, folder, scenario
        self.work = folder / "work"
        self.work.mkdir()
        (folder / "in").write_text(scenario.stdin)
        env = {name: value for name, value in (os.environ | scenario.env).items() if value}
        self.process = subprocess.Popen(
            [program, *map(str, scenario.arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            cwd=self.work,
            env=env | {"LD_BIND_NOW": "1"},
            bufsize=0,
        )
        self.files = None
        self.borders = []  # how many points the last run had reported before each request

    def close(self):
        self.process.communicate()
        assert self.process.returncode == 0

    def read(self, name):
        return (self.folder / name).read_text(errors="backslashreplace")

    def reset(self):
        if self.files == self.scenario.files:
            return
        for path in self.work.iterdir():
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for name, data in self.scenario.files.items():
            (self.work / name).parent.mkdir(parents=True, exist_ok=True)
            (self.work / name).write_bytes(data)

    def talk(self, child):
        """Sends the requests, each again if it fails, and then stops the server."""
        while not (port := re.search(r"listening on .*:(\d+)\n", self.read("err"))):
            if not os.path.exists(f"/proc/{child}"):
                return []
            time.sleep(0.001)
        answers, self.borders, ids = [], [], [""]
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", int(port[1]))) as client:
            for request in self.scenario.requests:
                self.borders.append(self.read("report").count("\n"))
                first = ask(client, ids, *request)
                again = [ask(client, ids, *request)] if type(first) is str else []
                answers.append([first, *again])
        with contextlib.suppress(ProcessLookupError):
            os.kill(child, signal.SIGTERM)
        return answers

    def run(self, thread=0, number=-2):
        """A number of -1 lists the points, and by default none fails."""
        (self.folder / "err").write_text("")
        self.process.stdin.write(f"{thread} {number}\n".encode())
        child = int(self.process.stdout.readline())
        answers = self.talk(child) if self.scenario.requests else []
        status = int(self.process.stdout.readline())
        out = re.sub(self.scenario.changing, "", self.read("out"))
        points = [Point.parse(line) for line in self.read("report").splitlines()]
        self.files = read_tree(self.work)
        return Run(status, out, self.read("err"), points, self.files, answers)

    def start(self):
        """Makes the run in which nothing fails, and returns the points to try."""
        self.reset()
        self.clean = clean = self.run(number=-1)
        assert clean.status == 0, clean.err
        assert all(len(tries) == 1 and tries[0][0] == 200 for tries in clean.answers), clean.answers
        assert not [self.name(point) for point in clean.points if point.kind == "leak"]
        return sample_points(clean.points, self.borders)

    def faults_of_files(self, run):
        before, after = self.scenario.files, self.clean.files
        if run.files == after or (run.status and run.files == before):
            return
        if not self.scenario.resumes:
            yield f"it leaves {sorted(run.files)}, neither as they were nor as they should be"
            return
        if not NAMES_CAUSE.search(run.err):
            yield f"it leaves {sorted(run.files)} in silence"
        for name, data in run.files.items():
            whole = name.removesuffix(".incomplete")
            if name != whole and after.get(whole, b"").startswith(data):
                continue
            if name.endswith(".record"):  # a calibration's, which the next run checks
                continue
            if data not in (before.get(name), after.get(name)):
                yield f"{name} is damaged or left over"
        again = self.run()
        if (again.status, again.out, again.files) != (0, self.clean.out, after):
            yield f"the next run does not finish the work: {again.err}"

    def faults_of_answers(self, run):
        for tries, [expected] in zip(run.answers, self.clean.answers, strict=False):
            if tries[-1] != expected:
                yield f"it answers {tries[-1]}\nin place of {expected}"
            if tries[1:] and tries[0] != DROPPED and not NAMES_CAUSE.search(tries[0]):
                yield f"the answer does not name the cause: {tries[0]}"

    def faults_of(self, run):
        if run.status not in (0, 1, 2):
            yield "it hangs" if run.status == -signal.SIGALRM else f"it dies with {run.status}"
            return
        yield from (f"it leaks from {self.name(at)}" for at in run.points if at.kind == "leak")
        last_line = run.err.rstrip("\n").rpartition("\n")[2]
        if run.status and not (last_line.startswith("quern: ") and NAMES_CAUSE.search(last_line)):
            yield "the error does not name the cause"
        if run.status and re.search("damaged|not valid|cut short", last_line):
            yield "the error blames the input"
        if not run.status and run.out != self.clean.out:
            yield f"it succeeds with {run.out!r}\nin place of {self.clean.out!r}"
        yield from self.faults_of_answers(run)
        yield from self.faults_of_files(run)

    def fail(self, point):
        """Returns whether the point was reached, and a report of what was wrong, if anything."""
        self.reset()
        run = self.run(point.thread, point.number)
        failed = next((at for at in run.points if at.kind != "leak"), None)
        fault = next(self.faults_of(run), None)
        return bool(failed), fault and f"{self.name(failed or point)}:\n{fault}\n{run.err[-1500:]}"

    def name(self, point):
        offsets = [hex(int(call, 16) - 1) for call in point.calls if not call.startswith("lib")]
        lines = subprocess.check_output(["addr2line", "-fe", self.program, *offsets], text=True)
        return f"{point.kind} in " + " < ".join(lines.split("\n")[:-1:2][:14])
