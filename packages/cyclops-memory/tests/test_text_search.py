import random

import pytest

from cyclops.core import ConfigurationError
from cyclops.memory import (
    Entity,
    Fact,
    Relationship,
    memory_search_tool,
    open_store,
    remember_tool,
)


async def holding(graph, *texts, **fields):
    return await graph.put_facts(Fact(content=text, **fields) for text in texts)


async def found(graph, query, **options):
    return [fact.content for fact in (await graph.retrieve(query=query, **options)).facts]


FINDS = {
    "She adopted two puppies.": ["adopting a puppy", "PUPPIES?", "zebra puppies"],
    "Zoë met José in Zürich.": ["zoe", "JOSE", "zurich", "Zu\u0308rich"],
    "Soren lives on Hauptstrasse in Lodz.": ["Søren", "Hauptstraße", "Łódź"],
    "Invoice INV-2041 is overdue.": ["INV-2041", "inv2041", "2041", "INV\u20112041"],
    "Will works in IT.": ["will", "it"],
    "Mail ana@example.org, or call.": ["ana@example.org", "example.org"],
    "我们的db在北京机房。": ["北京", "db", "北京的天气", "房"],
    "她养了一只猫。": ["猫", "那些猫咪"],
    "東京タワーで寿司を食べた。": ["寿司", "タワー", "ﾀﾜｰ"],
    "서울에서 살아요.": ["서울"],
    "ฉันชอบกาแฟมาก": ["กาแฟ"],
    "मुझे हिन्दी पसंद है।": ["हिन्दी"],
    "Иван живёт в Москве.": ["ИВАН", "живет"],
    "To be or not to be.": ["to be", "NOT"],
}


async def test_words_are_found_whatever_their_form_case_accents_or_script(graph):
    await holding(graph, *FINDS)
    for text, queries in FINDS.items():
        for query in queries:
            assert await found(graph, query) == [text], query


async def test_a_query_is_never_syntax(graph):
    await holding(graph, "Green tea and cake.")
    for query in ['"tea', "-tea", "tea*", "tea AND zebra", "NOT tea", "content:tea", "tea's/%s?"]:
        assert await found(graph, query) == ["Green tea and cake."], query
    for query in ["", " ", "*", '""', "-", "\0", "\ud800", "!&|():*", "{begin}", "te*", "NEAR("]:
        assert await found(graph, query) == [], query
    pick = random.Random(0).choices
    for _ in range(100):
        noise = "".join(pick("\"'\\*-^:(){}%?&|!<>. 1eİǅ²½中あ\u0e31\u093f\u0301\0😀", k=12))
        assert "Green tea and cake." in await found(graph, f"{noise} tea")


async def test_the_longest_facts_and_queries_work_and_longer_queries_are_refused(graph):
    pick = random.Random(0).choices
    text, context = ("".join(map(chr, pick(range(0x4E00, 0x9FFF), k=100_000))) for _ in "ab")
    await graph.put_facts([Fact(content=text, context=context), Fact(content="x" * 100_000)])
    assert await found(graph, text[:10_000]) == [text]
    assert await found(graph, "x" * 10_000) == ["x" * 100_000]
    with pytest.raises(ConfigurationError, match="10,000 characters"):
        await found(graph, "x" * 10_001)


async def test_rare_words_count_most(graph):
    await holding(graph, "A quokka bit someone there.", "Paid: INV-2041.", "INV-7 is for 2041.")
    await holding(graph, *(f"The customer sent order INV-{n}." for n in range(100, 140)))
    await holding(graph, *(f"Filler {n}." for n in range(100)))
    assert (await found(graph, "customer order quokka"))[0] == "A quokka bit someone there."
    assert (await found(graph, "INV-2041"))[0] == "Paid: INV-2041."


@pytest.mark.parametrize("fused", [False, True])
async def test_scope_time_tags_and_quarantine_apply_before_the_limit(graph, embed, fused):
    ours = {"scope_tags": ["us"], "tags": ["drink"]}
    await holding(graph, "Our own pot of tea and a bike.", valid_from="2021-01-01", **ours)
    for others in [
        ours | {"scope_tags": ["them"]},
        ours | {"tags": ["other"]},
        ours | {"tags": ["drink", "quarantined"]},
        ours | {"valid_from": "2019-01-01", "valid_until": "2020-01-01"},
    ]:
        await holding(graph, *["tea"] * 70, **others)
    options = ours | {"limit": 1, "embed": embed if fused else None}
    assert await found(graph, "tea", **options) == ["Our own pot of tea and a bike."]
    assert await found(graph, "tea", as_of="2019-06-01", **options) == ["tea"]
    assert await found(graph, "tea", as_of="2020-06-01", **options) == []


async def test_a_fused_search_has_both_halves_and_scores_stay_cosines(graph):
    vectors = {"A hot drink.": [1, 0], "Ticket 88.": [0, 1], "Rain.": [-1, 0], "chai 88": [1, 0]}
    await holding(graph, "A hot drink.", "Ticket 88.", "Rain.")
    assert (await graph.retrieve(query="chai 88")).scores == {}
    for options in {"embed": vectors.get}, {"embedding": [1, 0]}:
        result = await graph.retrieve(query="chai 88", **options)
        cosines = {fact.content: result.scores[fact.id] for fact in result.facts}
        assert cosines == {"A hot drink.": 1, "Ticket 88.": 0}


async def test_with_entities_the_words_only_order_their_facts(graph):
    await graph.put_entity(Entity(id="e", name="Order"))
    await holding(graph, "It has shipped.", "It was paid.", entity_ids=["e"])
    await holding(graph, "Another has shipped.")
    assert await found(graph, "ship", entity_ids=["e"]) == ["It has shipped.", "It was paid."]


async def test_context_is_searched_below_content_and_never_shown(graph):
    await graph.put_fact(Fact(content="Yes, twice.", context="Been to Lisbon?"))
    await holding(graph, "Lisbon is very hilly too.", *(f"Filler number {n}." for n in range(9)))
    result = await memory_search_tool(store=graph).execute(query="Lisbon")
    assert [f["content"] for f in result["facts"]] == ["Lisbon is very hilly too.", "Yes, twice."]
    assert "Been" not in str(result)


async def test_a_rewritten_fact_is_found_by_its_new_words_only(graph):
    await graph.put_fact(Fact(id="f", content="tea"))
    await graph.put_fact(Fact(id="f", content="coffee"))
    assert (await found(graph, "tea"), await found(graph, "coffee")) == ([], ["coffee"])


async def test_deleting_a_fact_clears_its_copies_in_its_scopes(graph):
    secret = 'Zoë\'s PIN is "4471" (100%).'
    (fact,) = await holding(graph, secret, tags=["us"])
    context = f"Monday. {secret} Thanks. {secret}"
    (ours,) = await holding(graph, "Noted.", tags=["us"], context=context, embedding=[1.0])
    await holding(graph, "Theirs.", tags=["them"], context=context)
    assert await graph.delete_fact(fact.id)
    assert await found(graph, "4471") == ["Theirs."]
    assert await graph.get_fact(ours.id) == ours.model_copy(update={"context": "Monday.  Thanks. "})


async def test_a_scope_is_erased_whole_and_no_other(graph):
    for id, tags in {"own": ["us"], "named": [], "common": [], "theirs": ["them"]}.items():
        await graph.put_entity(Entity(id=id, name=id, tags=tags))
    for source, tags in ("own", []), ("common", ["us"]), ("common", ["them"]):
        link = Relationship(source_id=source, target_id="theirs", relation_type="r", tags=tags)
        await graph.put_relationship(link)
    (old,) = await holding(graph, "Old tea.", tags=["us"], entity_ids=["named", "common"])
    await graph.supersede_fact(old.id, Fact(content="New tea.", tags=["us", "quarantined"]))
    await holding(graph, "Shared tea.", scope_tags=["us", "them"])
    theirs = {"tags": ["us"], "scope_tags": ["them"], "entity_ids": ["common"]}
    await holding(graph, "Their tea.", context="Shared tea.", **theirs)
    assert await graph.delete_scope("us") == 3
    assert [(f.content, f.context) for f in await graph.find_facts()] == [("Their tea.", "")]
    assert [entity.id for entity in await graph.find_entities()] == ["common", "theirs"]
    assert [link.tags for link in await graph.find_relationships()] == [["them"]]
    assert await graph.delete_scope("us") == 0


async def test_an_erased_scope_leaves_no_word_in_the_sqlite_file(tmp_path):
    with open_store(f"sqlite:///{tmp_path}/a.db") as store:
        await holding(store.graph(), "zyxwvquokka", tags=["us"])
        await holding(store.graph(), "abcdekept", tags=["them"])
        await store.graph().delete_scope("us")
    data = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"abcdekept" in data and b"quokka" not in data


async def test_remember_skips_what_its_scope_holds(graph):
    ours, theirs = (remember_tool(store=graph, scope_tags=[tag]) for tag in ("us", "them"))
    tea = await ours.execute(content="Likes tea.")
    for again in {}, {"supersedes": tea["id"]}:
        assert (await ours.execute(content="likes  TEA", **again))["id"] == tea["id"]
    assert (await theirs.execute(content="Likes tea."))["id"] != tea["id"]
    await ours.execute(content="Hates tea.", supersedes=tea["id"])
    liked = await ours.execute(content="Likes tea.")
    (hates,) = (await graph.retrieve(query="hates")).facts
    assert (await ours.execute(content="Likes tea.", supersedes=hates.id))["id"] == liked["id"]
    assert liked["id"] != tea["id"]
    assert await found(graph, "tea", scope_tags=["us"]) == ["Likes tea."]


async def test_the_same_words_about_another_entity_or_scope_are_no_duplicate(graph):
    remember = remember_tool(store=graph)
    for id in "ab":
        await graph.put_entity(Entity(id=id, name=id))
        for _ in range(2):
            await remember.execute(content="It has shipped.", entity_ids=[id])
            await remember.execute(content="Allergic to nuts.", tags=[id])
    assert len(await graph.find_facts()) == 4
