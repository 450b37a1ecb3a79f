//go:build linux

package proc

import (
	"context"
	"net"
	"sync"
)

// Proxy forwards TCP connections from a loopback port to one target address.
type Proxy struct {
	listener      net.Listener
	targetAddress string
	cancel        context.CancelFunc
	goroutines    sync.WaitGroup

	mu sync.Mutex
	// resumed is closed by Resume. It is nil unless the proxy is paused.
	resumed chan struct{}
}

// StartProxy listens on a free loopback port. With an empty targetAddress, the proxy closes every connection.
func StartProxy(targetAddress string) (*Proxy, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}

	ctx, cancel := context.WithCancel(context.Background())
	p := &Proxy{listener: listener, targetAddress: targetAddress, cancel: cancel}
	p.goroutines.Go(func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			p.goroutines.Go(func() { p.serveConnection(ctx, client) })
		}
	})
	return p, nil
}

// Addr returns the address that the proxy listens on.
func (p *Proxy) Addr() string { return p.listener.Addr().String() }

// Pause simulates a network partition: until Resume, neither data nor a close reaches either end of any connection.
func (p *Proxy) Pause() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed == nil {
		p.resumed = make(chan struct{})
	}
}

// Resume ends a Pause. Connections that are still open receive the delayed data, as after a TCP retransmission.
func (p *Proxy) Resume() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.resumed != nil {
		close(p.resumed)
		p.resumed = nil
	}
}

// Close closes the listener and every connection.
func (p *Proxy) Close() {
	p.cancel()
	_ = p.listener.Close() // fails only if already closed
	p.goroutines.Wait()
}

func (p *Proxy) waitWhilePaused(ctx context.Context) {
	p.mu.Lock()
	resumed := p.resumed
	p.mu.Unlock()
	if resumed == nil {
		return
	}

	select {
	case <-resumed:
	case <-ctx.Done():
	}
}

func (p *Proxy) serveConnection(ctx context.Context, client net.Conn) {
	defer client.Close()
	if p.targetAddress == "" {
		return
	}

	p.waitWhilePaused(ctx)
	target, err := new(net.Dialer).DialContext(ctx, "tcp", p.targetAddress)
	if err != nil {
		return
	}
	defer target.Close()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	for source, destination := range map[net.Conn]net.Conn{client: target, target: client} {
		p.goroutines.Go(func() {
			defer cancel()
			p.forwardData(ctx, source, destination)
		})
	}
	<-ctx.Done()
}

func (p *Proxy) forwardData(ctx context.Context, source, destination net.Conn) {
	buffer := make([]byte, 32<<10)
	for {
		byteCount, readErr := source.Read(buffer)
		p.waitWhilePaused(ctx)
		_, writeErr := destination.Write(buffer[:byteCount])
		if readErr != nil || writeErr != nil {
			return
		}
	}
}
