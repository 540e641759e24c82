from random import Random

import pytest

from dispatcher.media_lines import split

NAMING = {
    "MEDIA:/a/report.csv": "/a/report.csv",
    "media: /a/two words.png  ": "/a/two words.png",
    "`MEDIA:~/b.pdf`": "~/b.pdf",
    'MEDIA:"/c d"': "/c d",
}
OTHER = [
    "Here it is.",
    "Media: a summary",
    "Write MEDIA:/path to send one",
    "```\nMEDIA:/etc/x\n```",
]


@pytest.mark.parametrize("seed", range(20))
def test_only_whole_lines_outside_code_name_a_file(seed):
    chance = Random(seed)
    lines, end = chance.choices([*NAMING, *OTHER], k=6), chance.choice(["\n", "\r\n"])
    assert split(end.join(lines)) == (
        end.join(line for line in lines if line in OTHER),
        [*dict.fromkeys(NAMING[line] for line in lines if line in NAMING)],
    )
