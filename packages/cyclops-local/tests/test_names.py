import pytest

from cyclops.core import Agent, AgentConfig, ConfigurationError, ProviderError


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def ask(model):
    return Agent(AgentConfig(model=model)).run("Hi")


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        ("local/SmolLM2", "names no model"),
        ("local/https://huggingface.co/owner/repo", "names no model"),
        ("local/missing.gguf", "There is no file .*missing.gguf"),
        ("local/./models/missing.gguf", "There is no file"),
        ("local/~no-such-user/m.gguf", "There is no file"),
    ],
)
def test_a_wrong_name_is_explained(model, cause):
    with pytest.raises(ConfigurationError, match=cause):
        ask(model)


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "pointer.gguf").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(ConfigurationError, match="is not a GGUF file"):
        ask("local/pointer.gguf")


def test_a_damaged_file_is_reported_and_nothing_is_printed(tmp_path, capfd):
    (tmp_path / "cut.gguf").write_bytes(b"GGUF\x03\0\0\0")
    with pytest.raises(ProviderError, match=r"Cannot load .*cut\.gguf: .*failed to read"):
        ask("local/cut.gguf")
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("value", ["lots", "0"])
def test_a_bad_setting_names_its_variable(monkeypatch, value):
    monkeypatch.setenv("CYCLOPS_LOCAL_CONTEXT", value)
    with pytest.raises(ConfigurationError, match="CYCLOPS_LOCAL_CONTEXT must be a number"):
        ask("local/any.gguf")
