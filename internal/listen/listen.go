// Package listen opens Holdfast's TCP ports, and restricts them to loopback unless a token protects them.
package listen

import (
	"errors"
	"fmt"
	"net"
	"syscall"
)

// Off is the address that disables a listener.
const Off = "off"

var (
	// ErrAddress is wrapped by the error for an address that is malformed, or is not loopback and has no token.
	ErrAddress = errors.New("cannot listen")
	// ErrAddressInUse is wrapped by the error for a port that another program has bound.
	ErrAddressInUse = errors.New("already in use")
)

// Resolve validates a HOST:PORT address without listening on it. An address beyond loopback requires a token.
func Resolve(address, token string) (*net.TCPAddr, error) {
	tcpAddress, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w on %q: expected HOST:PORT or %q: %w", ErrAddress, address, Off, err)
	}
	if token == "" && !tcpAddress.IP.IsLoopback() {
		return nil, fmt.Errorf("%w on %q: other machines could reach it, and no token protects it; set HOLDFAST_TOKEN, or use 127.0.0.1:%d",
			ErrAddress, address, tcpAddress.Port)
	}
	return tcpAddress, nil
}

// TCP listens on address. Port 0 picks a free port.
func TCP(address, token string) (*net.TCPListener, error) {
	tcpAddress, err := Resolve(address, token)
	if err != nil {
		return nil, err
	}
	listener, err := net.ListenTCP("tcp", tcpAddress)
	if errors.Is(err, syscall.EADDRINUSE) {
		return nil, fmt.Errorf("%s is %w", address, ErrAddressInUse)
	}
	return listener, err
}

// GetDialAddress returns the HOST:PORT at which this machine can dial a listener on address.
func GetDialAddress(address net.Addr) string {
	if tcpAddress, ok := address.(*net.TCPAddr); ok && tcpAddress.IP.IsUnspecified() {
		return fmt.Sprintf("127.0.0.1:%d", tcpAddress.Port)
	}
	return address.String()
}
