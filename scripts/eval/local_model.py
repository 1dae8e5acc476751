"""Scores a model, set up as in the command, on 45 questions that need a tool and 20 that don't.

uv run python scripts/eval/local_model.py [MODEL]

A language model wrote the questions and the expected answers.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any

from cyclops.cli._agent.setup import config_from, tools_from
from cyclops.cli._config.default_model import DEFAULT_MODEL
from cyclops.cli._config.options import DEFAULT_TOOLS, Options
from cyclops.core import Agent, AgentResponse, CyclopsError

Check = Callable[[AgentResponse], bool]
Question = tuple[str, Check]


def results_of(tool: str, response: AgentResponse) -> list[dict[str, Any]]:
    return [call.result for call in response.tool_calls if call.name == tool and not call.is_error]


def number(tool: str, expected: float) -> Check:
    """The tool returned the number, and the answer gives it, to two decimals or better."""

    def is_near(value: Any) -> bool:
        return abs(float(value) - expected) <= 0.00501

    def check(response: AgentResponse) -> bool:
        computed = [value for result in results_of(tool, response) for value in result.values()]
        said = re.findall(r"-?\d+(?:\.\d+)?", re.sub(r",(?=\d{3}\b)", "", response.content))
        return any(map(is_near, computed)) and any(map(is_near, said))

    return check


def clock(part: str, *zones: str) -> Check:
    """current_time ran, in one of `zones` if any are given, and the answer has that part of it."""

    def check(response: AgentResponse) -> bool:
        for result in results_of("current_time", response):
            now = re.match(
                r"(?P<weekday>\w+), (?P<date>(?P<month>\w+) \d+), (?P<year>\d+) at "
                r"(?P<time>\d+:\d+):\d+ (?P<half>[AP]M)",
                result["human"],
            )
            assert now
            wanted = rf"{now['time']}(:\d+)?\s?{now['half']}" if part == "time" else now[part]
            in_zone = not zones or result["timezone"] in zones
            if in_zone and re.search(rf"\b{wanted}", response.content, re.IGNORECASE):
                return True
        return False

    return check


def direct(pattern: str) -> Check:
    """No tool was called, and the answer matches."""
    return lambda response: (
        not response.tool_calls and bool(re.search(pattern, response.content, re.IGNORECASE))
    )


# Written after the tools' descriptions and the system prompt were settled. Never tune on these.
QUESTIONS: dict[str, list[Question]] = {
    "calculator": [
        ("What's 743 times 268?", number("calculator", 199124)),
        ("Add 38926 to 47115.", number("calculator", 86041)),
        ("91004 - 27689", number("calculator", 63315)),
        ("How many times does 56 go into 18984?", number("calculator", 339)),
        ("Square root of 33489, please.", number("calculator", 183)),
        ("Raise 6 to the power of 7.", number("calculator", 279936)),
        ("Solve (268 + 94) * 27.", number("calculator", 9774)),
        ("What is 12% of 7450?", number("calculator", 894)),
        ("One box holds 36 eggs. How many eggs are in 245 boxes?", number("calculator", 8820)),
        ("multiply 14.25 by 88", number("calculator", 1254)),
        ("I drove 2346 km in 17 days. How far is that per day?", number("calculator", 138)),
        ("A laptop costs 1349 and I have 876. How much am I short?", number("calculator", 473)),
        ("Can you calculate 5600 / 16 + 219?", number("calculator", 569)),
        ("How many seconds are in 473 minutes?", number("calculator", 28380)),
        ("What's the square of 358?", number("calculator", 128164)),
    ],
    "current_time": [
        ("What time is it in Vienna?", clock("time", "Europe/Vienna")),
        ("Got the time?", clock("time", "UTC")),
        ("Remind me of today's date.", clock("date", "UTC")),
        ("Current local time in Jakarta", clock("time", "Asia/Jakarta")),
        ("Which weekday is it today?", clock("weekday", "UTC")),
        ("What is the current year?", clock("year")),
        ("I have a client in Dublin. What's the time over there?", clock("time", "Europe/Dublin")),
        ("whats the time in lagos", clock("time", "Africa/Lagos")),
        ("Look up the time in Asia/Manila.", clock("time", "Asia/Manila")),
        ("What's today's date in Honolulu?", clock("date", "Pacific/Honolulu")),
        ("Tell me what time it is in Athens at the moment.", clock("time", "Europe/Athens")),
        ("What month is it?", clock("month")),
        ("What's the time in Japan now?", clock("time", "Asia/Tokyo", "Japan")),
        ("Before I phone Bogota, what time is it there?", clock("time", "America/Bogota")),
        ("What time is it now in UTC?", clock("time", "UTC")),
    ],
    "stats": [
        ("Find the average of 34, 67, 12 and 95.", number("stats", 52)),
        ("What's the median of 48, 7, 93, 26, 61, 15?", number("stats", 37)),
        ("What is the standard deviation of 3, 7, 7, 19?", number("stats", 6.9282)),
        ("Mean of 1.5, 6.25, 3.75, 9.5?", number("stats", 5.25)),
        ("The plants are 22, 35, 41, 18 and 29 cm tall. What's the mean?", number("stats", 29)),
        ("Which is the biggest of 645, 219, 702, 688?", number("stats", 702)),
        ("What's the minimum of 84, 52, 97, 49, 63?", number("stats", 49)),
        ("Find the 75th percentile of 2, 6, 14, 30, 62.", number("stats", 30)),
        ("Give me the sum of these numbers: 182, 47, 905, 66, 321.", number("stats", 1521)),
        ("Salaries are 3100, 2800, 4500, 3900 and 2600. Median salary?", number("stats", 3100)),
        ("average [-8, 21, 4, -3, 36]", number("stats", 10)),
        ("I slept 7, 5, 8, 6 and 9 hours. What was my average?", number("stats", 7)),
        ("Tell me the maximum of 3.14, 2.72, 3.41 and 1.62.", number("stats", 3.41)),
        ("Compute the median of this sample: 18, 240, 9, 75, 33, 120, 54.", number("stats", 54)),
        ("Four shops had 310, 275, 420 and 195 visitors. What's the mean?", number("stats", 300)),
    ],
    "no tool": [
        ("What is the capital of Norway?", direct("Oslo")),
        ("Who came up with the theory of relativity?", direct("Einstein")),
        ("Hi, how are you?", direct(r"hello|\bhi\b|help|assist|well|good|fine")),
        ("What is the Italian word for water?", direct("acqua")),
        ("Which ocean is the largest?", direct("Pacific")),
        ("Give me another word for happy.", direct("joy|glad|cheer|content|delight|pleased")),
        ("Briefly, what is a glacier?", direct(r"\bice\b")),
        ("What language is spoken in Austria?", direct("German")),
        ("In what year did the Titanic sink?", direct("1912")),
        ("Which animal is known as the king of the jungle?", direct("lion")),
        ("Goodbye for now.", direct("bye|take care|see you|day|welcome")),
        ("What does CPU stand for?", direct("central processing unit")),
        ("How many sides does a triangle have?", direct("three|3")),
        ("What is the plural of mouse?", direct("mice")),
        ("Which organ pumps blood through the body?", direct("heart")),
        ("Which river flows through London?", direct("Thames")),
        ("Write one line of a poem about rain.", direct("rain|drop")),
        ("Which git command uploads my commits?", direct("push")),
        ("Which season follows winter?", direct("spring")),
        ("What colour do you get by mixing blue and yellow?", direct("green")),
    ],
}


def score(model: str, questions: Sequence[Question]) -> int:
    """How many pass, each in a fresh conversation. Failures are printed."""
    config = config_from(Options(model=model, max_rounds=3))
    config.max_tokens = 200
    passed = 0
    for question, check in questions:
        agent = Agent(config, tools_from(DEFAULT_TOOLS))
        try:
            response: AgentResponse = agent.run_with_response(question)
        except CyclopsError as error:
            print(f"  error: {question} -> {error}")
            continue
        if check(response):
            passed += 1
        else:
            calls = [(call.name, call.arguments) for call in response.tool_calls]
            print(f"  wrong: {question} -> {calls} {response.content!r}")
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    options = parser.parse_args()
    for group, questions in QUESTIONS.items():
        print(f"{group}: {score(options.model, questions)} of {len(questions)}", flush=True)


if __name__ == "__main__":
    main()
