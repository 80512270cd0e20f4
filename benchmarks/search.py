"""Measures `nika:search`: its ranking on the Cranfield collection, and its speed over 10,000 documents.

    python -m benchmarks.search CRANFIELD_DIRECTORY [--documents 10000]

The directory is a checkout of github.com/oussbenk/cranfield-trec-dataset. Its queries match the judgements by position.
The documents for timing are Cranfield's, repeated.
"""

import argparse
import re
import statistics
import tempfile
import time
from collections import defaultdict
from math import log2
from pathlib import Path

import nika

WORKFLOW = """
nika: search
inputs: {queries: {type: {array: string}, required: true}, top_k: {type: integer, default: 8}}
permits: {tools: ["nika:search"], fs: {read: ["./documents/**"]}}
tasks:
  search:
    for_each: {items: "${{ inputs.queries }}", max_parallel: 1}
    invoke: {tool: "nika:search", args: {query: "${{ item }}", path: ./documents, top_k: "${{ inputs.top_k }}"}}
outputs: {hits: "${{ tasks.search.output }}"}
"""


def read_elements(path, tag):
    return re.findall(rf"<{tag}>(.*?)</{tag}>", path.read_text(), re.DOTALL)


def write_documents(root, texts, count):
    for index in range(count):
        path = root / "documents" / str(index // 1000) / f"{index + 1}.txt"
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(texts[index % len(texts)])


def run_queries(root, queries, top_k=8):
    """Return the hits of each query, and the seconds that the run took."""
    start = time.perf_counter()
    result = nika.run("search.nika", cwd=root, inputs={"queries": queries, "top_k": top_k})
    return result.outputs["hits"], time.perf_counter() - start


def compute_ndcg(hits, relevant_ids):
    """Return nDCG@10, where a document ranks by its best passage."""
    ranked_ids = list(dict.fromkeys(Path(hit["path"]).stem for hit in hits))[:10]
    gain = sum(1 / log2(rank + 2) for rank, document_id in enumerate(ranked_ids) if document_id in relevant_ids)
    return gain / sum(1 / log2(rank + 2) for rank in range(min(len(relevant_ids), 10)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path)
    parser.add_argument("--documents", type=int, default=10_000)
    options = parser.parse_args()
    texts = read_elements(options.directory / "cran.all.1400.xml", "text")
    queries = read_elements(options.directory / "cran.qry.xml", "title")
    relevant_ids = defaultdict(set)
    for line in (options.directory / "cranqrel.trec.txt").read_text().splitlines():
        query_number, _, document_id, relevance = line.split()
        if int(relevance) > 0:
            relevant_ids[int(query_number)].add(document_id)

    with tempfile.TemporaryDirectory() as directory:
        root = Path(directory)
        (root / "search.nika").write_text(WORKFLOW)
        write_documents(root, texts, len(texts))
        print(f"Indexing {len(texts):,} documents: {run_queries(root, queries[:1])[1]:.1f} s")
        all_hits, _ = run_queries(root, queries, top_k=30)
        scores = [compute_ndcg(hits, relevant_ids[number]) for number, hits in enumerate(all_hits, 1)]
        print(f"nDCG@10 over {len(scores)} queries: {statistics.mean(scores):.3f}")

        write_documents(root, texts, options.documents)
        run_queries(root, queries[:1])
        first_seconds, all_seconds = run_queries(root, queries[:1])[1], run_queries(root, queries)[1]
        print(f"First query of a run over {options.documents:,} documents: {first_seconds:.2f} s")
        print(f"Each further query: {(all_seconds - first_seconds) / (len(queries) - 1) * 1000:.1f} ms")
        (root / "documents/0/1.txt").write_text("A changed document.")
        print(f"First query after one file changed: {run_queries(root, queries[:1])[1]:.2f} s")


if __name__ == "__main__":
    main()
