"""What counts as a secret, and where it ends. The keys are drawn at random, so that no scanner takes one for real."""

import random
import re
import string
import sysconfig
from pathlib import Path

import pytest

from hermes_tui.secrets.finder import find, merged
from hermes_tui.secrets.masker import MASK, Masker

ALNUM, HEX, UPPER = string.ascii_letters + string.digits, "0123456789abcdef", string.ascii_uppercase + "234567"
HERMES_PREFIXES = {
    8: "pk-lf-",
    10: """sk- ghp_ github_pat_ gho_ ghu_ ghs_ ghr_ xapp-1- xoxb- xoxa- xoxp- xoxr- xoxs- pplx- fal_ fc- bb_live_
        sk_live_ sk_test_ rk_live_ SG. hf_ r8_ npm_ pypi- dop_v1_ doo_v1_ sk_ tvly- exa_ gsk_ syt_ retaindb_ hsk- mem0_
        brv_ ntn_ glpat- gloas- gldt- glrt- glrtr- glcbt- glptt- glft- glimt- glagent- glsoat- glffct- glwt- GR1348941
        eyJ""",
    16: "AKIA",
    20: "gAAAA am_ am_org_",
    30: "AIza xai- fw- fw_ fpk_ 123456789:",
}
"""Those that Hermes 0.22 masks, by the least number of characters that follow."""


def drawn(seed):
    draw = random.Random(seed)
    return lambda length, alphabet=ALNUM: "".join(draw.choices(alphabet, k=length))


def planted(seed):
    """Thirty kinds, each as the text around it and the secret."""
    some = drawn(seed)
    return [
        ("use {} for now", f"sk-proj-{some(74)}T3BlbkFJ{some(74)}"),
        ("换成{}再试", f"sk-ant-api03-{some(93, ALNUM + '_-')}AA"),
        ("({})", f"sk-or-v1-{some(64, HEX)}"),
        ("git clone https://{}@github.com/a/b", f"ghp_{some(36)}"),
        ("`{}`", f"github_pat_{some(22)}_{some(59)}"),
        ("PRIVATE-TOKEN: {}", f"glpat-{some(20)}"),
        ("id {} is old", f"AKIA{some(16, UPPER)}"),
        ("aws_secret_access_key = {}\nregion = x", f"{some(12)}/{some(14)}+{some(12)}"),
        ("/maps?key={}&q=1", f"AIza{some(35)}"),
        ("It gave {}.", f"GOCSPX-{some(28)}"),
        ("bot {}", f"xoxb-{some(12, string.digits)}-{some(13, string.digits)}-{some(24)}"),
        ("POST https://hooks.slack.com/services/{}", f"T{some(8, UPPER)}/B{some(10, UPPER)}/{some(24)}"),
        ("https://api.telegram.org/{}/getMe", f"bot{some(10, string.digits)}:AA{some(33)}"),
        ("client.run('{}')", f"M{some(25)}.{some(6)}.{some(38)}"),
        ("stripe: {}", f"sk_live_{some(99)}"),
        ("mail with {}", f"SG.{some(22)}.{some(43)}"),
        ("login {}", f"hf_{some(34, string.ascii_letters)}"),
        ("//registry/:_authToken={}", f"npm_{some(36)}"),
        ("Bearer {}", f"{some(32, HEX)}.{some(4)}-{some(13)}_{some(5)}"),
        ("tailscale up {}", f"tskey-auth-{some(12)}-{some(32)}"),
        ("decode {}", f"eyJhbGciOiJIUzI1NiJ9.eyJ{some(60)}.{some(43)}"),
        ("here:\n{}\nthanks", f"-----BEGIN EC PRIVATE KEY-----\n{some(64)}\n{some(8)}\n-----END EC PRIVATE KEY-----"),
        ("postgres://app:{}@db:5432/x", f"{some(6)}@{some(6)}"),
        ("AccountName=a;AccountKey={};EndpointSuffix=core.windows.net", f"{some(86, ALNUM + '+/')}=="),
        ("Authorization: Basic {}", f"{some(27)}="),
        ("curl -H 'x-api-key: {}' x", some(32, HEX)),
        ("DB_PASSWORD={} ./run", f"{some(5)};{some(3)}&({some(3)})!"),
        ("my password is {}, keep it safe", f"{some(7)}#7"),
        ("我的数据库密码是{}，别告诉别人", f"{some(7)}!4"),
        ("mysql -u root -p{} shop", f"S{some(9)}"),
    ]


@pytest.mark.parametrize("seed", range(5))
def test_thirty_kinds_are_found_whole(seed):
    for template, secret in planted(seed):
        text = template.format(secret)
        assert [text[each.start : each.end] for each in merged(find(text))] == [secret]


def test_every_shape_that_hermes_masks():
    some = drawn(0)
    for least, prefixes in HERMES_PREFIXES.items():
        for prefix in prefixes.split():
            for body in (some(least), some(least + 25), "a" * least, (string.ascii_lowercase * 2)[:least]):
                assert Masker().text(f"I used {prefix}{body}.") == f"I used {MASK}.", prefix + body


def test_a_finding_has_its_kind_and_its_place_in_the_text_as_it_is():
    text = f"İ \x1b[1mgh\x1b[mp_{drawn(0)(20)}\u200b{drawn(1)(16)}\x1b[m and password: hunter2"
    assert [(each.kind, each.start, each.end) for each in merged(find(text))] == [
        ("GitHub token", 6, 50),
        ("password", 68, 75),
    ]


NAMED = """
DB_PASSWORD=‹sk-abcdefghijklmnopqr.Tail99xyz›
api_key=‹AKIAABCDEFGHIJKLMNOP:Wj8secondHalfOfIt›
OLLAMA_API_KEY=‹0123456789abcdef0123456789abcdef.Qw3r-y7uIo9pAs2dFg4h_k6L›
try ‹0123456789abcdef0123456789abcdef.Qw3r-y7uIo9pAs2dFg4h_k6L›, then tell me
Authorization: Bearer ‹abcdefghijklmnopqrstuvwxyz›
-H "Authorization: token ‹8f14e45fceea167a›" -v
{'Authorization': 'Bearer ‹8f14e45fceea167a›'}
send Bearer ‹8f14e45fceea167a5a36› with it
Cookie: ‹lang=en; sid=8f14e45fceea167a5a36›
export SMTP_PASS="‹two words&more›"
DB_PASSWORD_PROD=‹swordfish›
MYSQL_PWD=‹Pässw0rd›
docker run -e "ROOT_PASSWORD=‹a1;b2&c3›" -d x
Server=db;User Id=sa;Password=‹Str0ng!Pass›;Encrypt=true
spring.datasource.password=‹swordfish›
  password: ‹swordfish›
  password: ‹S3cret#1›  # rotate
password: '‹blue cheese 4ever›'
password: str = "‹Hunter2024›"
password = "‹say \\"hi\\" 42›"
password = ‹Tr0ub4dor&3›
connect(host="db", passwd="‹geheim$parole›")
'secret' => '‹9f86d081884c7d65›',
config["password"] = "‹Hunter2024›"
const clientSecret = `‹9f86d081884c7d65›`;
<password>‹swordfish›</password>
define('DB_PASSWORD', '‹swordfish›');
os.environ.get("SECRET_KEY", "‹9f86d081884c7d65›")
password: |⏎  ‹Tail99abcdefg›
- name: DB_PASSWORD⏎  value: ‹Hunter2024›
**Password:** ‹Hunter2024!x›
**Password**: `‹Hunter2024!x›`
| password | ‹Hunter2024!x› |
Password:⏎‹Hunter2024!x›
psql --password ‹swordfish› -h db
gh --token ‹8f14e45fceea167a› list
/cb?access_token=‹8f14e45fceea›&state=1
/blob?sv=2024&sig=‹kJ8%2Bq0Zr7LmXw4Kp9%3D›
mysql -p‹S3cret99›
mysqldump -u root -p'‹S3 cret›' shop
sshpass -p ‹swordfish› ssh host
redis-cli -h db -a ‹S3cret99› ping
docker login -u ann -p ‹S3cret99›
curl -u ann:‹S3cret99› https://a.test
echo '‹S3cret99›' | sudo -S ls
CREATE USER ann IDENTIFIED BY '‹swordfish›';
ALTER ROLE ann WITH PASSWORD '‹swordfish›';
machine a.test login ann password ‹S3cret99›
my password is ‹hunter2›
My password is ‹swordfish›.
my password is ‹correct horse battery staple›
my password is ‹Password123›
my password is ‹P@ss(w0rd)[1]›
my password is ‹john.doe1990›
my password is ‹Summer!Time› if you need it
my password is ‹CorrectHorseBattery›
the wifi password is "‹blue cheese 9›" and the name is Home
The root password for the staging box is ‹Xk9$mQ2v›.
the password of db.example.org is: ‹Xk9$mQ2v›
I changed the admin password to ‹Xk9$mQ2v› yesterday
Set the password to ‹swordfish›.
The password has been reset to ‹Xk9$mQ2v›
the password's ‹Xk9$mQ2v›
(the passphrase is ‹Xk9$mQ2v›)
log in as ann with password ‹Xk9$mQ2v› please
use ‹Xk9$mQ2v› as the password
‹Xk9$mQ2v› is my password
the password that I set yesterday is actually ‹Zx9!kLm2›.
my password is ‹swordfish› please remember it
my password is ‹blue_sky.river›
password: ‹supersecret›
DB_PASSWORD='‹Zx9 kLm2 and more›'
mongodb://ann:‹p4ss/w0rd›@db/x
token: ‹550e8400-e29b-41d4-a716-446655440000›
密码我改成了【‹芝麻开门›】
账号密码是 admin ‹Zx9!kLm2› 吧
‹Zx9!kLm2›是我的密码
pw: ‹Xk9$mQ2v›
the passcode is ‹482913›
my API key is ‹8f14e45fceea167a5a36›
the token is ‹8f14e45fceea167a5a36›
the secret for the webhook is ‹8f14e45fceea167a›
我的数据库密码是 ‹Hunter2024!x›
密码是‹Hunter2024!x›请记住
口令=‹Hunter2024›
口令=‹芝麻开门›
密码：‹123456›。
密码为“‹芝麻开门›”
密碼是 ‹swordfish›
账号 admin 密码 ‹Hunter2024›
用户名root，密码‹Hunter2024›，端口22
把密码改成‹Hunter2024!x›了
密码已经修改为：‹Hunter2024!x›
密码（测试环境）：‹Hunter2024!x›
**密码**：‹Hunter2024!x›
root的password是‹Hunter2024!x›
密钥是 ‹8f14e45fceea167a5a36›
"""
ORDINARY = """
token = lexer.next()
password: str
password: Optional[str] = None
password: string;
password: SecretStr
def login(user, password=None, token=default_token):
connect(password=password, api_key=api_key)
self.password = password2
password = getpass.getpass("Password: ")
password = request.form["password"]
password = config.db.pw
password = base64.b64encode(raw)
api_key = os.environ["OPENAI_API_KEY"]
apiKey: process.env.API_KEY,
API_KEY_NAME = "OPENAI_API_KEY"
private_key = ed25519.Ed25519PrivateKey.generate()
print("Password: " + password + " for " + user)
{"password": "Enter your password"}
sorted(rows, key=lambda row: row[0])
CACHE_KEY = "user_settings_v2"
pad_token = "<pad>"
max_tokens: 409600
fields = ("password", "remember")
for name in ("DB_PASSWORD", "DB_HOST_2"):
["password", "Tr0ub4dor", "x"]
password: ${DB_PASSWORD}
password: {{ vault_password }}
OPENAI_API_KEY=your-key-here
OPENAI_API_KEY=sk-your-key-here
OPENAI_API_KEY=sk-pro...uvwx
PASSWORD=[REDACTED]
PASSWORD_FILE=/run/secrets/db
PWD=/home/ann/code2024
postgres://user:password@localhost/db
postgres://{user}:{password}@{host}
git@github.com:a/b.git and https://a.test:8080/@ann
npm_package_version hf_tokenizer_config sk_buff_head_init pypi-simple-index fc-validation
mysql -u root -p shop
mysql -h db -P3306
if line == "-----BEGIN PRIVATE KEY-----": parse(line)
the password is wrong
the password is incorrect.
The password is required, and the token is expired.
the password is stored somewhere safe
the password is case-sensitive
the password is at least 12 characters
the password is SHA-256 hashed
Password is missing
'pwd' is the password to decrypt.
pass `force=True` to pass the test
use a password manager such as 1Password
Bearer authentication uses a token
my password is wrong
pass: 1234 fail: 0
密码是错误的
密码是 bcrypt 加密的
密码：至少8位
忘记密码怎么办？
"""


def test_a_named_value_is_masked_to_its_very_end():
    cases = [line.replace("⏎", "\n") for line in NAMED.strip("\n").split("\n")]
    wanted = [case[: case.index("‹")] + MASK + case[case.index("›") + 1 :] for case in cases]
    got = [Masker().text(case.replace("‹", "").replace("›", "")) for case in cases]
    assert [each for each, right in zip(got, wanted, strict=True) if each != right] == []


def test_cells_that_are_learnt_together_are_masked_as_each_is_alone():
    named = [re.sub("[‹›]", "", line).replace("⏎", "\n") for line in NAMED.strip("\n").split("\n")]
    secret = [*named, *(template.format(value) for template, value in planted(0)), '{"password": "ab12"}']
    secret.append(f"/AKIA{drawn(0)(16).upper()}")  # After base64, this would be taken for more of it.
    for before in ("changed my password", "a" * 60, "curl \\", "token:"):
        masker = Masker()
        masker.learn(cell for at, each in enumerate(secret) for cell in (f"{at} {before}", each))
        masker.values.clear()  # So that only a rule masks, and no repeat.
        assert [each for each in secret if MASK not in masker.cell(each)] == []


def test_code_and_talk_of_passwords_stay_as_they_are():
    assert [line for line in ORDINARY.split("\n") if Masker().text(line) != line] == []


@pytest.mark.thorough
def test_the_standard_library_raises_few_alarms():
    root = Path(sysconfig.get_path("stdlib"))
    paths = [path for path in root.rglob("*.py") if not {"site-packages", "test"} & {*path.relative_to(root).parts}]
    alarms = [path.name for path in paths for _each in merged(find(path.read_text("utf-8", "replace")))]
    assert len(paths) > 100
    assert len(alarms) < 10, alarms
