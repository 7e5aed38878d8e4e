"""Turns a policy into a profile for macOS's sandbox-exec, in which the last rule that matches wins."""

import os

from ratchet.sandbox.policy import Policy, rules

# Metadata stays readable, or no path through the checkout to the copy could be resolved.
_START = """(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata file-map-executable pseudo-tty file-ioctl)
(allow signal process-info* (target same-sandbox))
(allow ipc-posix-sem ipc-posix-shm* user-preference-read)
(allow iokit-open iokit-get-properties)
(allow system-socket (socket-domain AF_UNIX))"""
_SERVICES = """
    system.opendirectoryd.libinfo system.opendirectoryd.membership system.logger system.notification_center logd
    bsd.dirhelper cfprefsd.agent cfprefsd.daemon PowerManagement.control MTLCompilerService
"""
_NETWORK_SERVICES = """
    SystemConfiguration.DNSConfiguration SystemConfiguration.configd networkd ocspd trustd trustd.agent
"""
_KEYCHAIN_SERVICES = "SecurityServer securityd.xpc"
_NETWORK = """(allow system-socket)
(allow network-bind network-inbound (local ip "*:*"))
(allow network-outbound (remote ip "*:*") (literal "/private/var/run/mDNSResponder"))"""
_DEVICES = """(allow file-write* (literal "/dev/null") (literal "/dev/zero") (literal "/dev/ptmx")
  (literal "/dev/dtracehelper") (subpath "/dev/fd") (regex #"^/dev/tty"))"""
# mktemp, xcrun and Metal write into the user's own temporary and cache folders, whatever TMPDIR says.
_SCRATCH = r"""(allow file-write* (regex #"^/private/var/folders/[^/]+/[^/]+/T/(tmp\.|xcrun_db)")
  (regex #"^/private/var/folders/[^/]+/[^/]+/C/([^/]+/)?com\.apple\.metal"))"""
# Tools keep interpreters in Application Support, so only the browsers' folders there are denied.
_BROWSERS = ("Arc", "BraveSoftware", "Chromium", "Firefox", "Google", "Microsoft Edge")
_PRIVATE_IN_LIBRARY = (
    *("Containers", "Cookies", "Group Containers", "HTTPStorages", "Mail", "Messages", "Safari"),
    *(f"Application Support/{name}" for name in _BROWSERS),
)


def prefix(policy: Policy) -> list[str]:
    """Returns the arguments that go before the command. Paths are parameters, so none needs quoting."""
    words = ["/usr/bin/sandbox-exec"]
    profile = [_START, _lookups(policy), *([_NETWORK] if policy.network else [])]
    private = (*_PRIVATE_IN_LIBRARY, *(() if policy.keychain else ("Keychains",)))
    table = rules(policy, (os.path.expanduser(f"~/Library/{name}") for name in private))
    for number, (path, access) in enumerate(table.items()):
        words += ["-D", f"P{number}={path}"]
        where = f'(subpath (param "P{number}"))'
        profile.append(f"({'deny' if access == 'deny' else 'allow'} file-read-data file-read-xattr {where})")
        profile.append(f"({'allow' if access == 'write' else 'deny'} file-write* {where})")
        if access == "write":
            profile.append(f"(allow network* {where})")
        if path == "/":
            profile.append(_SCRATCH)
    return [*words, "-p", "\n".join([*profile, _DEVICES])]


def _lookups(policy: Policy) -> str:
    """Returns the rule that names the system's services which a command may call."""
    names = f"{_SERVICES} {_NETWORK_SERVICES * policy.network} {_KEYCHAIN_SERVICES * policy.keychain}".split()
    services = " ".join(f'(global-name "com.apple.{name}")' for name in names)
    return f'(allow mach-lookup {services} (xpc-service-name "com.apple.MTLCompilerService"))'
