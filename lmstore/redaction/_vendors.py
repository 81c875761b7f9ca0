"""The shapes of tokens that name their issuer."""

import re

# The search offers only runs of this many letters, digits and `_-+/.`, so no shape is shorter.
SHORTEST_TOKEN = 20

_ALNUM = "[A-Za-z0-9]"
# Keeps `sk-learn-style-estimators` and `sk-your-key-goes-here`.
_NOT_WORDS = r"(?=[a-z_-]{0,60}[A-Z0-9]|[a-z_-]{0,12}[a-z]{20})"

_SHAPES = {
    "1Password": r"ops_eyJ[\w+/-]{40,}={0,2}",
    "age": r"AGE-SECRET-KEY-1[0-9A-Z]{50,}",
    "Anthropic, OpenAI, OpenRouter, DeepSeek": rf"sk-{_NOT_WORDS}[\w-]{{20,}}",
    "Atlassian": r"ATATT3[\w=-]{40,}",
    "AWS key id": rf"A(?:KIA|SIA|BIA|CCA)[A-Z0-9]{{16}}(?!{_ALNUM})",
    "AWS Bedrock": r"ABSK[A-Za-z0-9+/]{60,}={0,2}",
    "Databricks": r"dapi[0-9a-f]{32,}(?:-\d)?",
    "DigitalOcean": r"do[opr]_v1_[0-9a-f]{64,}",
    "Docker": r"dckr_[po]at_[\w-]{20,}",
    "Doppler": rf"dp\.(?:pt|st|sa|ct)\.(?:[\w-]{{2,35}}\.)?{_ALNUM}{{40,}}",
    "GitHub": rf"gh[pousr]_{_ALNUM}{{30,}}",
    "GitHub, fine-grained": rf"github_pat_{_NOT_WORDS}\w{{22,}}",
    "GitLab": rf"gl(?:pat|dt|rt|ptt|cbt|oas)-{_NOT_WORDS}[\w-]{{20,}}(?:\.\w\w\.\w{{9}})?",
    "Google API key": r"AIza[\w-]{30,}",
    "Google access token": r"ya29\.(?:\w\.)?[\w-]{20,}",
    "Google client secret": r"GOCSPX-[\w-]{20,}",
    "Google refresh token": r"1//0[\w-]{40,}",
    "Grafana": r"gl(?:sa|c)_[\w+/]{32,}={0,2}",
    "Groq": rf"gsk_{_ALNUM}{{40,}}",
    "HashiCorp Vault": rf"hv[sbr]\.{_NOT_WORDS}[\w-]{{24,}}",
    "Hugging Face": rf"hf_{_ALNUM}{{30,}}",
    # The header stops at the next possible start, or `eyJ-eyJ-...` would take quadratic time.
    "JWT": r"eyJ(?:(?![_-]eyJ)[\w-]){8,}={0,2}\.(?:[\w-]{2,}={0,2}|(?=\.\w))(?:\.[\w-]+){1,3}",
    "JWT, unsigned or cut off": r"eyJ[A-Za-z0-9]{8,}\.eyJ[\w-]*",
    "LangSmith": r"lsv2_(?:pt|sk)_[0-9a-f]{32}\w*",
    "Linear": rf"lin_api_{_ALNUM}{{32,}}",
    "Mailchimp": r"[0-9a-f]{32}-us\d\d?\b",
    "Notion": rf"ntn_{_ALNUM}{{40,}}",
    "npm": rf"npm_{_ALNUM}{{36,}}",
    "Perplexity": rf"pplx-{_ALNUM}{{40,}}",
    "Pinecone": rf"pcsk_{_NOT_WORDS}\w{{40,}}",
    "Postman": r"PMAK-[0-9a-f]{24}-[0-9a-f]{34}",
    "PyPI": r"pypi-Ag[\w-]{40,}",
    "Replicate": rf"r8_{_ALNUM}{{35,}}",
    "SendGrid": r"SG\.[\w-]{20,24}\.[\w-]{39,}",
    "Sentry": r"sntry[su]_[\w+/=]{40,}",
    "Shopify": r"shp(?:at|ca|pa|ss)_[0-9a-fA-F]{32,}",
    "Slack": r"x(?:ox[abeoprs](?:\.xox[bp])?|app)-\d[A-Za-z0-9-]{14,}",
    "Square": r"sq0(?:atp|csp)-[\w-]{22,}",
    "Stripe": rf"[sr]k_(?:live|test|prod)_{_ALNUM}{{16,}}",
    "Stripe webhook": r"whsec_[A-Za-z0-9+/]{24,}={0,2}",
    "Supabase": rf"sb(?:p_[0-9a-f]{{40,}}|_secret_{_NOT_WORDS}[\w-]{{20,}})",
    "Tavily": rf"tvly-(?:dev-|prod-)?{_ALNUM}{{24,}}",
    "Twilio": r"SK[0-9a-f]{32}\b",
    "xAI": rf"xai-{_ALNUM}{{40,}}",
    # These three are known by what stands before them, which stays.
    "Discord webhook": r"(?<=/api/webhooks/)\d{15,22}/[\w-]{50,}",
    "Slack webhook": r"(?<=hooks\.slack\.com/services/)T\w{2,20}/B\w{2,20}/\w{16,}",
    "Telegram": r"(?<=\d{6}:)AA[\w-]{32,}",
}

# A token starts a word, or follows an escape, a percent code or a terminal's colour code.
_LEAD = r"(?<![A-Za-z0-9])(?:|(?<=\\)[nrtbf]|(?<=%)[0-9A-F]{2}|(?<=[\[;])\d{0,3}[mK])"

TOKEN = re.compile(f"{_LEAD}({'|'.join(_SHAPES.values())})", re.ASCII)
