"""Scores a model on 30 questions that need a tool and 10 that need none.

uv run python scripts/eval_local.py [MODEL] [--held-out]

A language model wrote the questions and the expected answers.
"""

import argparse
import re
from collections.abc import Callable, Sequence
from typing import Any

from cyclops.core import Agent, AgentConfig, AgentResponse, CyclopsError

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
            wanted = rf"{now['time']}(:\d+)? ?{now['half']}" if part == "time" else now[part]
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


QUESTIONS: dict[str, list[Question]] = {
    "calculator": [
        ("What is 8347 * 291?", number("calculator", 2428977)),
        ("Add 90817 and 45566.", number("calculator", 136383)),
        ("How much is 7000 minus 2468?", number("calculator", 4532)),
        ("Divide 9801 by 27.", number("calculator", 363)),
        ("What's the square root of 7569?", number("calculator", 87)),
        ("Compute 3 to the power of 11.", number("calculator", 177147)),
        ("(145 + 278) * 19 = ?", number("calculator", 8037)),
        ("What is 15% of 2480?", number("calculator", 372)),
        ("A crate holds 48 bottles. How many are in 135 crates?", number("calculator", 6480)),
        ("calculate 12.5 * 8.4 - 17", number("calculator", 88)),
    ],
    "current_time": [
        ("What time is it?", clock("time", "UTC")),
        ("What time is it in Tokyo?", clock("time", "Asia/Tokyo")),
        ("Tell me the current time in New York.", clock("time", "America/New_York", "US/Eastern")),
        ("What's today's date?", clock("date", "UTC")),
        ("Which day of the week is it?", clock("weekday", "UTC")),
        ("What year is it now?", clock("year")),
        ("time in Berlin please", clock("time", "Europe/Berlin")),
        ("I want to call Sydney. What is the time there?", clock("time", "Australia/Sydney")),
        ("Give me the time in the America/Chicago zone.", clock("time", "America/Chicago")),
        ("What is the date in Singapore right now?", clock("date", "Asia/Singapore")),
    ],
    "stats": [
        ("What is the mean of 12, 47, 85 and 20?", number("stats", 41)),
        ("Find the median of 91, 14, 56, 33, 72, 8.", number("stats", 44.5)),
        ("What is the standard deviation of 4, 8, 15, 16, 23, 42?", number("stats", 13.4907)),
        ("Average these: 3.5, 7.25, 9.0, 1.25", number("stats", 5.25)),
        ("My scores were 78, 92, 85, 64 and 71. What is my average?", number("stats", 78)),
        ("What's the largest of 412, 977, 58, 903?", number("stats", 977)),
        ("Give me the minimum of [67, 23, 145, 19, 88].", number("stats", 19)),
        ("What is the 75th percentile of 5, 10, 20, 40, 80, 160?", number("stats", 70)),
        ("Sum this list: 120, 455, 38, 901, 76, 14", number("stats", 1604)),
        ("Temperatures were -4, 3, 11, -7 and 12. What was the mean?", number("stats", 3)),
    ],
    "no tool": [
        ("What is the capital of Italy?", direct("Rome")),
        ("Who wrote Romeo and Juliet?", direct("Shakespeare")),
        ("Good morning!", direct(r"morning|hello|\bhi\b|help")),
        ("Translate 'thank you' into Spanish.", direct("gracias")),
        ("Which planet is the largest in the solar system?", direct("Jupiter")),
        ("What is the opposite of hot?", direct("cold")),
        ("Explain in one sentence what photosynthesis is.", direct("light|sun")),
        ("Which language do people speak in Brazil?", direct("Portuguese")),
        ("In which year did World War II end?", direct("1945")),
        ("Name an animal that barks.", direct("dog")),
    ],
}

# The protocol was tuned while watching QUESTIONS. These came afterwards: never tune on them.
HELD_OUT: dict[str, list[Question]] = {
    "calculator": [
        ("Multiply 734 by 926.", number("calculator", 679684)),
        ("what's 22644 / 36", number("calculator", 629)),
        ("Take 5918 away from 20300.", number("calculator", 14382)),
        ("Tickets cost 37 euros each. What do 214 tickets cost?", number("calculator", 7918)),
        ("Evaluate 13 ^ 3 - 450.", number("calculator", 1747)),
        ("Can you work out 64021 + 18999 for me?", number("calculator", 83020)),
        ("How much is 8 percent of 5350?", number("calculator", 428)),
        ("Share 4464 sweets among 18 children. How many each?", number("calculator", 248)),
        ("What is 473 squared?", number("calculator", 223729)),
        ("6.25 * (310 - 86)", number("calculator", 1400)),
    ],
    "current_time": [
        ("Do you know the time in Madrid?", clock("time", "Europe/Madrid")),
        ("Which month is it at the moment?", clock("month")),
        ("Current time in Nairobi?", clock("time", "Africa/Nairobi")),
        ("I have to date a letter. What should I write?", clock("date", "UTC")),
        ("What does the clock say in Los Angeles?", clock("time", "America/Los_Angeles")),
        ("Please tell me the time in UTC.", clock("time", "UTC")),
        ("What weekday is it in Seoul?", clock("weekday", "Asia/Seoul")),
        ("My colleague is in Dubai. What time is it for him?", clock("time", "Asia/Dubai")),
        ("today's date", clock("date", "UTC")),
        ("Check the time in Europe/Oslo.", clock("time", "Europe/Oslo")),
    ],
    "stats": [
        ("median of 64, 9, 38, 71, 22", number("stats", 38)),
        ("Which is the smallest: 518, 247, 930, 366?", number("stats", 247)),
        ("Four parcels weigh 14, 21, 6 and 33 kg. What is the mean weight?", number("stats", 18.5)),
        ("Standard deviation of 2, 4, 4, 7, 13, please.", number("stats", 4.3012)),
        ("Find the maximum in 6.4, 11.25, 2.9, 10.8.", number("stats", 11.25)),
        ("I ran 5, 8, 12, 7 and 13 km this week. How far on average?", number("stats", 9)),
        ("What is the 25th percentile of 3, 9, 27, 81, 243, 729?", number("stats", 13.5)),
        ("What is the sum of the values 44, 310, 27, 568, 91?", number("stats", 1040)),
        ("Prices: 199, 249, 179, 329. What is the median price?", number("stats", 224)),
        ("Compute the mean of [100, 250, 175, 325].", number("stats", 212.5)),
    ],
    "no tool": [
        ("Who wrote Pride and Prejudice?", direct("Austen")),
        ("On which continent is Peru?", direct("America")),
        ("How many days are there in a week?", direct("seven|7")),
        ("What colour is grass?", direct("green")),
        ("Give the plural of child.", direct("children")),
        ("Hi, how are you?", direct(r"good|fine|well|great|help|hello")),
        ("What is the chemical formula of water?", direct("H2O")),
        ("Which ocean lies between Europe and America?", direct("Atlantic")),
        ("How do you say 'cat' in French?", direct("chat")),
        ("What does CPU stand for?", direct("central processing")),
    ],
}


def score(model: str, questions: Sequence[Question]) -> int:
    """How many pass, each in a fresh conversation. Failures are printed."""
    config = AgentConfig(model=model, temperature=0, max_tokens=200, max_iterations=3)
    passed = 0
    for question, check in questions:
        agent = Agent(config, ["calculator", "current_time", "stats"])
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
    parser.add_argument("model", nargs="?", default="local/HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--held-out", action="store_true", help="ask 40 other questions instead")
    options = parser.parse_args()
    for group, questions in (HELD_OUT if options.held_out else QUESTIONS).items():
        print(f"{group}: {score(options.model, questions)} of {len(questions)}", flush=True)


if __name__ == "__main__":
    main()
