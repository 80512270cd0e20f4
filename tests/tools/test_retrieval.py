"""nika:search, with the real encoder."""

import sqlite3
from random import Random

import pytest
from support.builtins import Builtins

from nika.tools.retrieval import tool
from nika.tools.retrieval.passages import MAX_PASSAGE_CHARACTERS, split_passages

FILES = {
    "kb/returns.md": "# Terms\n\n## Parcels\n\nMonday.\n\n## Refunds\n\nWe refund purchases in 30 days.\n",
    "kb/pets.txt": "Dogs and cats are welcome in every room.\n",
    "kb/tokyo.md": "東京の天気は晴れです。\n",
    "private/salaries.md": "Refunds of salaries are secret.\n",
}


@pytest.fixture
def search(tmp_path):
    """Return a function that searches as a new run does."""
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    return lambda query, read=("./kb/**",), **args: Builtins(tmp_path, read=read)("search", query=query, **args)


@pytest.fixture
def without_encoder(monkeypatch):
    monkeypatch.setattr(tool, "find_spec", lambda name: None)


def get_paths(hits):
    return [hit["path"] for hit in hits]


def test_best_passage_is_first_with_its_line(search):
    assert search("how is a purchase refunded?", path="kb")[0] == {
        "path": "kb/returns.md",
        "line": 7,
        "page": None,
        "text": "## Refunds\n\nWe refund purchases in 30 days.",
        "score": 1,
    }


def test_encoder_finds_a_passage_that_shares_no_word(search):
    assert get_paths(search("bringing a puppy", top_k=1)) == ["./kb/pets.txt"]


@pytest.mark.usefixtures("without_encoder")
class TestKeywordSearch:
    def test_unpermitted_file_is_absent_after_an_earlier_run_indexed_it(self, search):
        assert get_paths(search("salaries", read=("./**",))) == ["./private/salaries.md"]
        assert search("salaries") == []

    def test_deleted_file_is_absent(self, search, tmp_path):
        search("dogs")
        (tmp_path / "kb/pets.txt").unlink()
        assert search("dogs") == []

    def test_file_that_is_deleted_between_two_queries_of_a_run_is_absent(self, search, tmp_path):
        builtins = Builtins(tmp_path)
        builtins("search", query="dogs")
        (tmp_path / "kb/pets.txt").unlink()
        assert builtins("search", query="dogs") == []

    def test_changed_file_reindexes_only_itself(self, search, tmp_path):
        def read_rows():
            (path,) = (tmp_path / ".nika/search").glob("*.db")
            with sqlite3.connect(path) as database:
                return set(database.execute("SELECT id, path, text FROM passages"))

        search("dogs")
        rows = read_rows()
        (tmp_path / "kb/pets.txt").write_text("Parrots are welcome.\n")
        assert search("dogs") == []
        assert {path for _, path, _ in read_rows() ^ rows} == {"./kb/pets.txt"}

    @pytest.mark.parametrize("query", ['dogs" OR NEAR(', "dogs*: -cats ^", "DOGS"])
    def test_query_is_text_and_not_an_expression(self, search, query):
        assert get_paths(search(query)) == ["./kb/pets.txt"]

    def test_script_without_spaces_is_searchable(self, search):
        assert get_paths(search("天気")) == ["./kb/tokyo.md"]

    def test_excluded_and_credential_files_are_absent(self, search, tmp_path):
        (tmp_path / "kb/.env").write_text("DOGS=1\n")
        assert search("dogs", read=("./kb/**", "./kb/.env"), exclude="*.txt") == []

    def test_missing_path_is_named(self, tmp_path):
        assert "cannot search `absent`" in Builtins(tmp_path).get_error("search", query="dogs", path="absent")

    def test_run_finds_what_it_has_just_written(self, project):
        project.write("kb/first.md", "Cats.\n")
        result = project.run("""
            nika: notes
            permits: {tools: ["nika:search", "nika:write"], fs: {read: ["./kb/**"], write: ["./kb/**"]}}
            tasks:
              before: {invoke: {tool: "nika:search", args: {query: dogs, path: ./kb}}}
              write: {after: {before: success}, invoke: {tool: "nika:write", args: {path: ./kb/new.md, content: Dogs.}}}
              again: {after: {write: success}, invoke: {tool: "nika:search", args: {query: dogs, path: ./kb}}}
            outputs: {hits: "${{ tasks.again.output }}"}
        """)
        assert get_paths(result.outputs["hits"]) == ["./kb/new.md"]


@pytest.mark.parametrize("seed", range(20))
def test_passages_keep_every_word_and_their_lines(seed):
    random = Random(seed)
    text = "".join(random.choices(["word ", "x" * 700, "\n", "\n\n", "\n# Title\n", ". "], [60, 1, 3, 2, 1, 3], k=3000))
    passages = list(split_passages(text))
    lines = text.split("\n")
    assert "".join("".join(passage.text for passage in passages).split()) == "".join(text.split())
    assert max(len(passage.text) for passage in passages) <= MAX_PASSAGE_CHARACTERS
    assert all(passage.text.split("\n")[0] in lines[passage.line - 1] for passage in passages)
