from support.model_server import chunk, stream

IMAGE = {"image_url": {"url": "data:image/png;base64,iVBORw0KGgo="}}


def test_run_saves_an_image_under_a_new_name(cyclops, server):
    server.script(stream(chunk(images=[IMAGE])))
    (cyclops.folder / "cyclops-1.png").write_text("Mine.")
    done = cyclops("run", "Draw.")
    saved = cyclops.folder / "cyclops-2.png"
    assert done.returncode == 0 and f"Saved {saved}" in done.stderr and "empty" not in done.stderr
    assert saved.read_bytes().startswith(b"\x89PNG")
    assert (cyclops.folder / "cyclops-1.png").read_text() == "Mine."


def test_chat_saves_an_image(cyclops, server):
    server.script(stream(chunk(images=[IMAGE])))
    chat = cyclops.on_terminal("chat", columns=300)
    chat.wait_for_prompt()
    chat.type("Draw.\r")
    saved = cyclops.folder / "cyclops-1.png"
    chat.wait_for(f"Saved {saved}")
    assert saved.read_bytes().startswith(b"\x89PNG")
