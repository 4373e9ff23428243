package agent

// deadProxy is a loopback port on which nothing listens.
const deadProxy = "http://127.0.0.1:9"

func (r *run) dispatchPath() string {
	if r.action != nil {
		return "actions/" + r.name
	}
	return "hooks/" + r.name
}

// socketAddress is abstract, so it lives in the host's network namespace.
func (r *run) socketAddress() string { return "@" + r.contextID }

// environmentLocked builds the whole environment of dispatch. It has no HOME.
func (r *run) environmentLocked() []string {
	u, m := r.unit, r.unit.model
	principal := ""
	if u.principal != nil {
		principal = u.principal.name
	}
	env := []string{
		"PATH=" + u.toolsDir() + ":/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin",
		"LANG=C.UTF-8",
		"JUJU_DISPATCH_PATH=" + r.dispatchPath(),
		"JUJU_UNIT_NAME=" + u.name,
		"JUJU_PRINCIPAL_UNIT=" + principal,
		"JUJU_MACHINE_ID=" + u.machine.id,
		"JUJU_MODEL_NAME=lab",
		"JUJU_MODEL_UUID=" + m.uuid,
		"JUJU_VERSION=" + string(m.options.Version),
		"JUJU_CHARM_DIR=" + u.CharmDir(),
		"JUJU_API_ADDRESSES=" + m.controller.address,
		"JUJU_CONTEXT_ID=" + r.contextID,
		"JUJU_AGENT_SOCKET_NETWORK=unix",
		"JUJU_AGENT_SOCKET_ADDRESS=" + r.socketAddress(),
		"JUJU_CHARM_HTTP_PROXY=", "JUJU_CHARM_HTTPS_PROXY=", "JUJU_CHARM_FTP_PROXY=", "JUJU_CHARM_NO_PROXY=",
	}
	if m.oneInLocked(2) {
		for _, name := range []string{"http_proxy", "HTTP_PROXY", "https_proxy", "HTTPS_PROXY"} {
			env = append(env, name+"="+deadProxy)
		}
	}
	if r.action != nil {
		return append(env, "JUJU_HOOK_NAME=", "JUJU_ACTION_NAME="+r.name, "JUJU_ACTION_UUID="+r.action.id)
	}
	env = append(env, "JUJU_HOOK_NAME="+r.name)
	if h := r.hook; h.relation != nil {
		env = append(env, "JUJU_RELATION="+h.relation.endpoint, "JUJU_RELATION_ID="+h.relation.String(),
			"JUJU_REMOTE_APP="+h.relation.remoteApp, "JUJU_REMOTE_UNIT="+h.remoteUnit)
	}
	if r.hook.departingUnit != "" {
		env = append(env, "JUJU_DEPARTING_UNIT="+r.hook.departingUnit)
	}
	return env
}
