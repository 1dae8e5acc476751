import json

MEMORY = {"CYCLOPS_MEMORY": "sqlite:///memory.db"}


def test_a_conversation_is_learned_searched_and_forgotten(cyclops, server):
    def memory(*arguments):
        return cyclops("memory", *arguments, env=MEMORY)

    facts = [{"message": 1, "fact": text} for text in ("Owes INV-2041.\x1b[2J", "Has a beagle.")]
    server.script("Noted.", json.dumps({"facts": facts}))
    cyclops("run", "I owe INV-2041, and have a beagle.", "--session", "s")
    learned = memory("learn", "s", "--scope", "user:1")
    assert learned.stdout.count("added") == 2 and "\x1b" not in learned.stdout
    best = json.loads(memory("search", "inv-2041", "--json").stdout)[0]
    assert best["content"].startswith("Owes") and best["scope_tags"] == ["user:1"]
    assert "Nothing was erased" in memory("forget", best["id"], "typo").stderr
    assert "Erased 1 fact." in memory("forget", best["id"]).stderr
    assert "Erased 1 fact." in memory("forget", "--scope", "user:1").stderr
    assert "No fact matches" in memory("search", "beagle").stderr


def test_mistakes_name_the_remedy(cyclops):
    for arguments, env, advice in [
        (["search", "tea"], None, "CYCLOPS_MEMORY"),
        (["search", "tea"], MEMORY, "Check --memory"),
        (["forget"], MEMORY, "--scope TAG"),
    ]:
        ran = cyclops("memory", *arguments, env=env)
        assert ran.returncode == 2 and advice in ran.stderr
