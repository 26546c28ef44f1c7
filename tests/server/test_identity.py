"""Each route acts as the user that `authenticate` named, and only a name is a user."""

from tests.server.conftest import answer, build_agent


def by_header(request):
    return request.headers["authorization"].removeprefix("Bearer ")


async def test_every_route_shows_the_filter_its_user(serve):
    agent = build_agent(skill_filter=lambda skill, session: skill.name == session.user_id)
    server = await serve(agent, authenticate=by_header)
    for user, hidden in (("shout", "billing"), ("billing", "shout")):
        client = server.as_user(user)
        body = {"messages": [{"role": "user", "content": "hello"}]}
        assert await client.status("POST", "/v1/chat/completions", json=body) == 200
        assert answer(await client.run("hello")) == "You said hello"
        for request in agent.model.requests[-2:]:
            catalogue = request.messages[0].text
            assert f"<name>{user}</name>" in catalogue and hidden not in catalogue
        for path in ("/skills", "/skills?session=t"):
            assert [skill["name"] for skill in await client.get(path)] == [user]


async def test_an_authenticate_that_returns_no_name_lets_nobody_in(serve):
    verdicts = {"false": False, "true": True, "blank": "", "number": 7, "name": "ann"}
    server = await serve(authenticate=lambda request: verdicts[by_header(request)])
    statuses = [await server.as_user(key).status("GET", "/v1/models") for key in verdicts]
    assert statuses == [401, 401, 401, 401, 200]
