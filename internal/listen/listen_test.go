package listen

import (
	"net"
	"testing"

	"github.com/holdfast/holdfast/internal/assert"
)

func TestResolve_RequiresTokenBeyondLoopback(t *testing.T) {
	for address, expected := range map[string]error{
		"127.0.0.1:1": nil, "[::1]:1": nil, "localhost:1": nil,
		":1": ErrAddress, "0.0.0.0:1": ErrAddress, "[::]:1": ErrAddress, "192.0.2.1:1": ErrAddress, "": ErrAddress,
	} {
		_, err := Resolve(address, "")
		assert.ErrorIs(t, address+" without a token", err, expected)
		_, err = Resolve(address, "token")
		assert.ErrorIs(t, address+" with a token", err, nil)
	}
}

func TestResolve_RejectsMalformedAddress(t *testing.T) {
	for _, address := range []string{"8742", "127.0.0.1", "127.0.0.1:99999", "http://127.0.0.1:1"} {
		_, err := Resolve(address, "token")
		assert.ErrorIs(t, address, err, ErrAddress)
	}
}

func TestGetDialAddress_ReplacesUnspecifiedIPWithLoopback(t *testing.T) {
	assert.Equal(t, "address", GetDialAddress(&net.TCPAddr{IP: net.IPv6unspecified, Port: 80}), "127.0.0.1:80")
}
