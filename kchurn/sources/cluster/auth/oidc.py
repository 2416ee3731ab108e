"""The `oidc` auth-provider: an ID token in the kubeconfig, which the kubernetes package refreshes."""

import base64
import json
import logging
import os
import time

from kchurn.kube.documents import dig
from kchurn.model.errors import CannotObserve
from kchurn.sources.cluster.auth import config_files
from kchurn.sources.cluster.auth.config_files import Entry
from kchurn.sources.cluster.auth.kubeconfig import Profile
from kchurn.sources.threads import start_in_daemon_thread

EXPIRY_MARGIN_SECONDS = 10  # as kubectl's
REFRESH_SECONDS = 60  # the package sets no timeout
EXPIRED_TOKEN = "e30.eyJleHAiOjF9.x"  # its claims are {"exp":1}

log = logging.getLogger(__name__)


class OidcLogin:
    """Shares one login with kubectl.

    Many providers accept a refresh token only once. So the kubeconfig is read again before a refresh, in
    case kubectl has made one since, and the new tokens are saved there for kubectl to go on with.
    """

    def __init__(self, profile: Profile, *, may_refresh: bool) -> None:
        name = dig(profile.user, "auth-provider", "name")
        if name != "oidc":
            raise CannotObserve(f"the {name} auth-provider was removed from kubectl 1.26. Use its exec plugin.")
        assert profile.user_file
        self._file = profile.user_file
        self._user = profile.user_name
        self._may_refresh = may_refresh
        self._settings = _settings(profile.user)
        self._settings_on_disk = self._settings

    def id_token(self) -> str:
        if self._is_expired():
            self._read_again()
        if self._is_expired():
            self._refresh()
        return str(self._settings["id-token"])

    def _is_expired(self) -> bool:
        try:
            payload = self._settings["id-token"].split(".")[1]
            claims = json.loads(base64.urlsafe_b64decode(payload + "=="))
            return bool(claims["exp"] <= time.time() + EXPIRY_MARGIN_SECONDS)
        except (AttributeError, LookupError, TypeError, ValueError):
            return True

    def _read_again(self) -> None:
        if not os.path.isfile(self._file):
            return  # it was a pipe, or has been removed
        user = config_files.read(str(self._file)).entry("user", self._user, required=True)
        on_disk = _settings(user)
        if on_disk != self._settings_on_disk:  # an unchanged file is older than tokens that could not be saved
            self._settings = self._settings_on_disk = on_disk

    def _refresh(self) -> None:
        if not self._may_refresh:
            raise CannotObserve("the OIDC login has expired.")
        try:
            tokens = start_in_daemon_thread(_new_tokens, self._settings).result(REFRESH_SECONDS)
        except TimeoutError:
            raise CannotObserve(f"the OIDC provider did not answer within {REFRESH_SECONDS} seconds.") from None
        rotated = tokens["refresh-token"] != self._settings["refresh-token"]
        self._settings = self._settings | tokens
        try:
            config_files.save_provider_settings(self._file, self._user, tokens)
        except CannotObserve as error:
            if rotated:
                log.warning("%s The new refresh token is not saved, so kubectl may have to log in again.", error)


def _settings(user: Entry) -> Entry:
    settings = dig(user, "auth-provider", "config")
    return settings if isinstance(settings, dict) else {}


def _new_tokens(settings: Entry) -> dict[str, str]:
    import certifi
    from kubernetes.client import Configuration
    from kubernetes.config import load_kube_config_from_dict

    for name in ("idp-issuer-url", "client-id", "refresh-token"):
        if not settings.get(name):
            raise CannotObserve(f"the OIDC login has expired, and the kubeconfig has no {name}. Log in again.")
    # The package fails where there is no secret, and verifies nothing where no authority is named.
    provider = {"client-secret": "", "idp-certificate-authority": certifi.where()}
    provider |= {name: str(value) for name, value in settings.items() if value}
    provider["idp-issuer-url"] = provider["idp-issuer-url"].rstrip("/")
    provider["id-token"] = EXPIRED_TOKEN  # it would not refresh a token that is missing or malformed
    # It gets this user alone, so that it copies no key to a temporary file. It updates `provider` in place.
    config = {
        "current-context": "oidc",
        "contexts": [{"name": "oidc", "context": {"cluster": "oidc", "user": "oidc"}}],
        "clusters": [{"name": "oidc", "cluster": {}}],
        "users": [{"name": "oidc", "user": {"auth-provider": {"name": "oidc", "config": provider}}}],
    }
    try:
        load_kube_config_from_dict(config, client_configuration=Configuration(), persist_config=False)
    except Exception as error:  # it raises whatever requests and oauthlib do, and their messages may quote tokens
        raise CannotObserve(f"cannot refresh the OIDC login ({type(error).__name__}). Log in again.") from None
    if provider["id-token"] == EXPIRED_TOKEN:
        raise CannotObserve("the OIDC provider would not refresh the login. Log in again.")
    return {name: provider[name] for name in ("id-token", "refresh-token")}
