package wireguard

import (
	"bytes"
	"errors"
	"net"
	"net/netip"
	"slices"
	"time"

	"go4.org/netipx"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"lxd-hostnet/src/facts"
	"lxd-hostnet/src/spec"
)

// sessionLife is how long WireGuard takes a handshake to be good for.
const sessionLife = 180 * time.Second

func device() (*wgtypes.Device, error) {
	client, err := wgctrl.New()
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return client.Device(spec.WireGuardLink)
}

func load(configs ...wgtypes.Config) error {
	client, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer client.Close()
	for _, config := range configs {
		err = errors.Join(err, client.ConfigureDevice(spec.WireGuardLink, config))
	}
	return err
}

// configure loads the key and the port. Peers know of neither until they hear from us, and turning a keepalive on sends one.
func configure(keys KeyFile, port uint16) error {
	private, keyErr := keys.read()
	loaded, deviceErr := device()
	if err := errors.Join(keyErr, deviceErr); err != nil {
		return err
	}
	key := wgtypes.Key(private.Key)
	if key.PublicKey() == loaded.PublicKey && int(port) == loaded.ListenPort {
		return nil
	}
	quiet, calling := wgtypes.Config{PrivateKey: &key}, wgtypes.Config{}
	if int(port) != loaded.ListenPort {
		quiet.ListenPort = new(int(port))
	}
	for _, peer := range loaded.Peers {
		if isClient := peer.PersistentKeepaliveInterval == 0; isClient {
			// Its file is out of date now, so its last handshake must not pass for a session.
			quiet.Peers = append(quiet.Peers, wgtypes.PeerConfig{PublicKey: peer.PublicKey, Remove: true})
			calling.Peers = append(calling.Peers, wgtypes.PeerConfig{PublicKey: peer.PublicKey, AllowedIPs: peer.AllowedIPs})
			continue
		}
		quiet.Peers = append(quiet.Peers, wgtypes.PeerConfig{PublicKey: peer.PublicKey, PersistentKeepaliveInterval: new(time.Duration(0))})
		calling.Peers = append(calling.Peers, wgtypes.PeerConfig{PublicKey: peer.PublicKey, PersistentKeepaliveInterval: &peer.PersistentKeepaliveInterval})
	}
	return load(quiet, calling)
}

// SetPeers adds or changes some, and then removes others. One with no endpoint keeps the one that it has.
func SetPeers(set []facts.WireGuardPeer, remove []spec.Key) error {
	var config wgtypes.Config
	for _, peer := range set {
		entry := wgtypes.PeerConfig{PublicKey: wgtypes.Key(peer.Key), ReplaceAllowedIPs: true, PersistentKeepaliveInterval: new(time.Duration(0))}
		if peer.Keepalive {
			entry.PersistentKeepaliveInterval = new(spec.Keepalive)
		}
		if peer.Endpoint.IsValid() {
			entry.Endpoint = net.UDPAddrFromAddrPort(peer.Endpoint)
		}
		if peer.Allowed.IsValid() {
			entry.AllowedIPs = []net.IPNet{*netipx.PrefixIPNet(peer.Allowed)}
		}
		config.Peers = append(config.Peers, entry)
	}
	for _, key := range remove {
		config.Peers = append(config.Peers, wgtypes.PeerConfig{PublicKey: wgtypes.Key(key), Remove: true})
	}
	return load(config)
}

// peersOf sorts them by key.
func peersOf(loaded *wgtypes.Device) (peers []facts.WireGuardPeer, handshakes map[spec.Key]facts.Handshake) {
	handshakes = map[spec.Key]facts.Handshake{}
	for _, entry := range loaded.Peers {
		peer := facts.WireGuardPeer{Key: spec.Key(entry.PublicKey), Keepalive: entry.PersistentKeepaliveInterval > 0}
		if entry.Endpoint != nil {
			peer.Endpoint, _ = netipx.FromStdAddr(entry.Endpoint.IP, entry.Endpoint.Port, "")
		}
		switch len(entry.AllowedIPs) {
		case 0:
		case 1:
			peer.Allowed, _ = netipx.FromStdIPNet(&entry.AllowedIPs[0])
		default:
			peer.Allowed = netip.PrefixFrom(netip.IPv4Unspecified(), 0) // more than we ever allow
		}
		if at := entry.LastHandshakeTime; at.Unix() > 0 {
			handshakes[peer.Key] = facts.Handshake{At: at.UTC(), Live: time.Since(at) < sessionLife}
		}
		peers = append(peers, peer)
	}
	slices.SortFunc(peers, func(a, b facts.WireGuardPeer) int { return bytes.Compare(a.Key[:], b.Key[:]) })
	return peers, handshakes
}

// Handshakes is the quick part of Observe. It is empty if there is no link.
func Handshakes() map[spec.Key]facts.Handshake {
	loaded, err := device()
	if err != nil {
		return nil
	}
	_, handshakes := peersOf(loaded)
	return handshakes
}
