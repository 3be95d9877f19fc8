"""Boards behind a real service."""

from boards_support import OUT, asks, board, node, save, single
from service_support import Server


def test_a_callers_board_survives_a_kill_and_gets_nothing_of_the_operators(tmp_path):
    outside = save("outside.json", single("passthrough", private=1))
    (tmp_path / "root").mkdir()
    each = board(
        asks("in", "word"),
        node("js", "runJavascript", code="({item, word}) => item + word"),
        OUT,
        "in.*>js",
        "js.*>out",
    )
    with Server("serve", "root", env={"SOME_KEY": "the-operators-own-key"}) as server:
        assert server.run(single("secrets", keys=["SOME_KEY"]))["pending"][0]["keys"] == ["SOME_KEY"]
        assert "outside the root" in server.run(single("invoke", path=outside))["error"]
        assert "may not reach" in server.run(single("fetch", url=f"http://127.0.0.1:{server.port}/runs"))["error"]
        run = server.run(single("map", list=["a", "b"], board=each))
        first, second = (request["id"] for request in run["pending"])
        server.answer(run, {"word": "2"}, second)
        server.kill()
        server.start()
        done = server.answer(run, {"word": "1"}, first)
        assert done["outputs"] == {"list": [{"result": "a1"}, {"result": "b2"}]}


def test_a_board_that_takes_a_message_answers_as_a_chat():
    count = node("js", "runJavascript", code="({message, chat_history}) => `${chat_history.length} before ${message}`")
    save(
        "echo.json",
        board(asks("in", "message", chat_history={"type": "array"}), count, OUT, "in.*>js", "js.result>out.response"),
    )
    messages = [{"role": role, "content": "hi"} for role in ("user", "assistant", "user")]
    with Server("serve", ".") as server:
        reply = server.post("/v1/chat/completions", {"model": "echo.json", "messages": messages}).json
    assert reply["choices"][0]["message"]["content"] == "2 before hi"
