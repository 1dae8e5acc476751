import asyncio
import random
import uuid
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from cyclops.core import ConfigurationError
from cyclops.memory import (
    Entity,
    Fact,
    InMemoryMemoryIndex,
    InMemoryMemoryStore,
    Provenance,
    Relationship,
)


async def contents(graph, **query):
    return [fact.content for fact in (await graph.retrieve(**query)).facts]


async def link(graph, source, target, **fields):
    return await graph.put_relationship(
        Relationship(source_id=source, target_id=target, relation_type="knows", **fields)
    )


async def test_records_come_back_as_they_were_written(graph):
    fact = Fact(
        content="nul \0, 日本語, '; DROP TABLE x; -- {begin} %s ?",
        tags=["it's", "100%", "?"],
        embedding=[0.5, -2],
        provenance=Provenance(source="human", confidence=0.7),
    )
    entity = Entity(name="Depot", attributes={"bays": [1, {"a": None}]})
    await graph.put_fact(fact)
    await graph.put_entity(entity)
    relationship = await link(graph, entity.id, "other", weight=0.25)
    assert await graph.get_fact(fact.id) == fact
    assert await graph.get_entity(entity.id) == entity
    assert await graph.get_relationship(relationship.id) == relationship
    assert await contents(graph, tags=["100%"]) == [fact.content]
    assert await graph.get_fact(entity.id) is None


@pytest.mark.parametrize("by", [{"tags": ["home"]}, {"entity_ids": ["e"]}, {"embedding": [1, 0]}])
async def test_a_superseded_fact_is_still_true_then(graph, by):
    await graph.put_entity(Entity(id="e", name="Depot"))
    same = {"tags": ["home"], "entity_ids": ["e"], "embedding": [1, 0]}
    old = await graph.put_fact(Fact(content="Leeds", valid_from="2020-01-01", **same))
    assert await contents(graph, **by) == ["Leeds"]
    new = await graph.supersede_fact(old.id, Fact(content="York", valid_from="2023-01-01", **same))
    assert await contents(graph, **by) == ["York"]
    assert await contents(graph, **by, as_of="2023-01-01") == ["York"]
    assert await contents(graph, **by, as_of="2023-01-01T00:59:59+01:00") == ["Leeds"]
    assert await contents(graph, **by, as_of="2019-12-31") == []
    closed = await graph.get_fact(old.id)
    assert (closed.valid_until, closed.invalidated_by) == (datetime(2023, 1, 1, tzinfo=UTC), new.id)


async def test_of_many_who_supersede_one_fact_one_wins(graph):
    old = await graph.put_fact(Fact(content="old"))
    tries = [graph.supersede_fact(old.id, Fact(content=str(n))) for n in range(8)]
    outcomes = await asyncio.gather(*tries, return_exceptions=True)
    assert sum(isinstance(each, Fact) for each in outcomes) == 1
    assert len(await graph.find_facts()) == 2


async def test_a_bad_supersession_changes_nothing(graph):
    old = await graph.put_fact(Fact(content="old"))
    for id, new, cause in [
        ("absent", Fact(content="x"), "no fact"),
        (old.id, Fact(id=old.id, content="x"), "id of its own"),
        (old.id, Fact(content="x", valid_from="2001-01-01"), "before the old"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            await graph.supersede_fact(id, new)
    assert await graph.find_facts() == [old]


async def test_the_index_follows_writes_and_deletes(graph):
    index = InMemoryMemoryIndex()
    search = {"embedding": [1, 0.1], "index": index}
    assert await contents(graph, **search) == []
    near = await graph.put_fact(Fact(content="near", embedding=[10, 1]))
    await graph.put_facts(
        [Fact(content="nearish", embedding=[1, 1]), Fact(content="far", embedding=[0, 1])]
    )
    assert await contents(graph, **search) == ["near", "nearish"]
    assert (await graph.retrieve(**search)).scores[near.id] == pytest.approx(1)
    await graph.put_fact(near.model_copy(update={"embedding": [-1, 0]}))
    assert await contents(graph, **search) == ["nearish"]
    await index.rebuild(graph)
    assert await graph.delete_fact(near.id) and not await graph.delete_fact(near.id)
    assert await contents(graph, **search, min_similarity=-1) == ["nearish", "far"]
    await graph.clear()
    assert await contents(graph, **search) == await graph.find_facts() == []
    with pytest.raises(ConfigurationError, match="another store"):
        await InMemoryMemoryStore().retrieve(**search)


async def test_sizes_cannot_be_mixed_but_one_batch_can_change_them_all(graph):
    first = await graph.put_fact(Fact(content="a", embedding=[1, 0]))
    with pytest.raises(ConfigurationError, match="of 2 and of 3 dimensions"):
        await graph.put_facts([Fact(content="b"), Fact(content="c", embedding=[1, 0, 0])])
    with pytest.raises(ConfigurationError, match="query has 3 dimensions.* have 2"):
        await graph.retrieve(embedding=[1, 0, 0])
    assert await graph.find_facts() == [first]
    await graph.put_facts([first.model_copy(update={"embedding": [1, 0, 0]})])
    assert await contents(graph, embedding=[1, 0, 0]) == ["a"]


async def test_a_subgraph_goes_both_ways_and_only_over_valid_links(graph):
    for name in "abcde":
        await graph.put_entity(Entity(id=name, name=name, valid_from="2000-01-01"))
        await graph.put_fact(Fact(content=name, entity_ids=[name], valid_from="2000-01-01"))
    for source, target in ("ba", "bc", "cd"):
        await link(graph, source, target)
    await link(graph, "a", "e", valid_from="2001-01-01", valid_until="2002-01-01")
    found = await graph.retrieve(entity_ids=["a"])
    assert [e.id for e in found.entities] == [f.content for f in found.facts] == ["a", "b", "c"]
    assert len(found.relationships) == 2
    assert await contents(graph, entity_ids=["a"], max_hops=0) == ["a"]
    assert await contents(graph, entity_ids=["a"], as_of="2001-06-01") == ["a", "e"]
    await graph.delete_entity("b")
    assert [r.source_id for r in await graph.find_relationships()] == ["c", "a"]


async def test_quarantined_and_retracted_facts_are_hidden(graph):
    await graph.put_fact(Fact(content="doubtful", tags=["t", "quarantined"], embedding=[1]))
    await graph.put_fact(Fact(content="wrong", tags=["t"], invalidated_by="x", embedding=[1]))
    assert await contents(graph, tags=["t"]) == await contents(graph, embedding=[1]) == []
    assert await contents(graph, tags=["quarantined"]) == ["doubtful"]


async def test_pages_cover_every_fact_once(graph):
    await graph.put_facts(Fact(content=str(n), tags=["ab"[n % 2], "c"]) for n in range(25))
    for tags in ([], ["a", "b", "c"]):
        pages = [await graph.find_facts(tags=tags, limit=10, offset=at) for at in (0, 10, 20)]
        assert [int(fact.content) for page in pages for fact in page] == list(range(25))


async def test_every_strategy_agrees_with_a_plain_filter(graph):
    rng, facts = random.Random(1), []
    for n in range(200):
        start = rng.randrange(2000, 2020)
        fields = {"valid_from": f"{start}-01-01", "valid_until": f"{start + 9}-01-01"}
        tags = rng.sample(["s1", "s2", "s3", "x", "y"], 2)
        facts.append(Fact(content=str(n), tags=tags, embedding=[1, n / 50], **fields))
    await graph.put_facts(facts)
    for _ in range(30):
        scope, tags = rng.sample(["s1", "s2", "s3"], 2), rng.sample("xy", rng.randrange(1, 3))
        at = datetime(rng.randrange(2000, 2030), 1, 1, tzinfo=UTC)
        expected = [
            f.content
            for f in facts
            if {*f.tags} & {*scope} and {*f.tags} & {*tags} and f.valid_from <= at < f.valid_until
        ]
        query = {"scope_tags": scope, "tags": tags, "as_of": at, "limit": 7}
        assert await contents(graph, **query) == expected[::-1][:7]
        assert await contents(graph, **query, embedding=[1, 0], min_similarity=0) == expected[:7]


@pytest.mark.parametrize(
    "fields",
    [
        {"content": ""},
        {"tags": "order"},
        {"tags": ["a\0"]},
        {"id": "x" * 1001},
        {"embedding": [float("nan")]},
        {"valid_from": "2021-01-01", "valid_until": "2020-01-01"},
    ],
)
def test_a_bad_fact_is_refused(fields):
    with pytest.raises(ValidationError):
        Fact(**{"content": "x"} | fields)


@pytest.mark.parametrize("query", [{"scope_tags": []}, {"tags": "order"}, {"limit": 101}])
async def test_a_bad_query_is_refused(query):
    with pytest.raises(ValidationError):
        await InMemoryMemoryStore().retrieve(**query)


@pytest.mark.parametrize("time", ["2024", "20240301", 2024, "2024.03"])
async def test_a_number_is_not_taken_for_a_time_in_1970(time):
    with pytest.raises(ValidationError, match="Write it as 2024-03-01"):
        Fact(content="x", valid_from=time)
    with pytest.raises(ValidationError, match="Write it as 2024-03-01"):
        await InMemoryMemoryStore().retrieve(as_of=time)


async def test_an_argument_of_the_wrong_kind_is_refused_and_not_a_miss(embed):
    graph = InMemoryMemoryStore()
    fact = await graph.put_fact(Fact(content="tea", embedding=[1, 0, 0]))
    for call, cause in [
        (graph.delete_fact(fact), "must be text"),
        (graph.get_fact(None), "must be text"),
        (graph.embed_missing(embed, scope_tags="us"), "list of tags"),
        (graph.embed_missing(embed, scope_tags=[]), "list of tags"),
        (graph.retrieve(embedding="tea"), "takes a vector"),
        (graph.retrieve(embedding=[[1, 0, 0]]), "one vector"),
    ]:
        with pytest.raises(ConfigurationError, match=cause):
            await call
    assert await graph.delete_fact(uuid.UUID(fact.id))


async def test_entities_are_paged_in_the_order_written(graph):
    for name in ("c", "a", "b"):
        await graph.put_entity(Entity(name=name, tags=[] if name == "a" else ["site"]))
    assert [each.name for each in await graph.find_entities()] == ["c", "a", "b"]
    assert [each.name for each in await graph.find_entities(limit=1, offset=1)] == ["a"]
    assert [each.name for each in await graph.find_entities(tags=["site"])] == ["c", "b"]


async def test_deleting_a_relationship_keeps_its_ends_and_the_others(graph):
    for name in "ab":
        await graph.put_entity(Entity(id=name, name=name))
    there, back = await link(graph, "a", "b"), await link(graph, "b", "a")
    assert await graph.delete_relationship(there.id)
    assert not await graph.delete_relationship(there.id)
    assert await graph.find_relationships() == [back]
    assert len(await graph.find_entities()) == 2


async def test_tags_give_the_last_added_facts_first_whatever_their_dates(graph):
    for year in ("2025", "2001", "2010"):
        await graph.put_fact(Fact(content=year, tags=["t"], valid_from=f"{year}-01-01"))
    found = await graph.retrieve(tags=["t"], limit=2)
    assert [fact.content for fact in found.facts] == ["2010", "2001"]
