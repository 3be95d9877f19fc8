"""The examples of class flows and DAGs, on the real model."""

from flow_support import printed
from support import PROJECT, cli

CHAT, JUDGE, DAG = (PROJECT / "examples" / name for name in ("code/chat", "code/evaluation", "dag"))


def test_the_chat_remembers(model):
    said = cli("flow", "test", CHAT, "--interactive", input="My name is Tobias.\nWhat is my name?\n").stdout
    assert "Tobias" in said.split("Bot: ")[2]
    assert "Paris" in cli("flow", "test", CHAT / "chat.prompty").stdout


def test_the_chat_is_evaluated(model):
    data = ("--data", CHAT / "questions.jsonl")
    cli("run", "create", "--flow", CHAT, *data, "--name", "answers")
    mapping = ("--column-mapping", "answer=${run.outputs.output}", "truth=${data.truth}")
    cli("run", "create", "--flow", JUDGE, *data, "--run", "answers", *mapping, "--name", "graded")
    assert printed("run", "show-metrics", "--name", "graded")["accuracy"] > 0.6


def test_the_dag_asks_the_model_only_with_a_note(model):
    cli("connection", "create", "--file", DAG / "connection.yaml")
    assert "9" in printed("flow", "test", DAG)["answer"]
    assert printed("flow", "test", DAG, "--inputs", "question=Boats?") == {"note": None, "answer": None}
    cli("run", "create", "--flow", DAG, "--data", DAG / "questions.jsonl", "--name", "shop")
    assert printed("run", "show-metrics", "--name", "shop") == {"answered": 2, "unanswered": 1}
