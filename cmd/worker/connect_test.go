package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"fmt"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nkeys"

	"github.com/holdfast/holdfast/holdfasttest/fake"
	"github.com/holdfast/holdfast/internal/assert"
)

const secret = "hunter2"

func TestConnect_ReportsMissingServerWithoutCredentials(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	closed := getRefusingAddress(t)
	silent := startSilentListener(t).Addr().String()
	for _, url := range []string{"nats://me:" + secret + "@" + closed, secret + "@" + closed + ", " + secret + "@" + closed, silent} {
		sh.runCommand(1, "submit", "get", "1", "--nats", url).
			assertOmits(secret).waitForStderr(`no NATS server answers at 127.*worker demo`)
	}
	sh.runCommand(1, "worker", "--nats", closed, "--http", "off").waitForStderr("no NATS server answers")
	sh.runCommand(1, "worker", "dlq", "stats", "--nats", closed, "--json").assertFields("error.type", "unavailable")
	for _, password := range []string{secret + "%zz", "12/" + secret, secret + ",x"} {
		sh.runCommand(2, "submit", "get", "1", "--nats", "nats://me:"+password+"@"+closed).
			assertOmits(secret).waitForStderr("malformed")
	}
	sh.withEnv("NATS_PASSWORD="+secret, "NATS_URL=me:"+secret+"@"+closed, "HOLDFAST_TOKEN="+secret).
		runCommand(0, "submit", "job", "--help").assertOmits(secret)
}

func TestConnect_EmbeddedServerRequiresToken(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	worker, remote := sh.withEnv("HOLDFAST_TOKEN=" + secret).startWorker()
	remote.runCommand(0, "submit", "job", "chat", "hi", "--wait").assertStdout("hi\n")
	withoutToken := remote.withEnv("HOLDFAST_TOKEN=")
	withoutToken.runCommand(1, "worker", "dlq", "stats").waitForStderr("refused the credentials.*HOLDFAST_TOKEN")
	withoutToken.runCommand(1, "worker", "dlq", "stats", "--token", secret+"x").assertOmits(secret)
	withoutToken.runCommand(0, "worker", "dlq", "stats", "--token", secret)
	worker.assertOmits(secret)
}

// startExternalServer starts a NATS server that stops when the test ends.
func startExternalServer(t *testing.T, options *server.Options) *server.Server {
	natsServer, err := server.NewServer(options)
	assert.NoError(t, err)
	natsServer.Start()
	t.Cleanup(func() {
		natsServer.Shutdown()
		natsServer.WaitForShutdown()
	})
	if !natsServer.ReadyForConnections(commandTimeout) {
		t.Fatalf("NATS did not accept connections within %s", commandTimeout)
	}
	return natsServer
}

// writeCertificate writes a self-signed certificate and its key, which serve as the authority, the server's and the client's.
func (s shell) writeCertificate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	assert.NoError(s.t, err)
	template := &x509.Certificate{
		NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}, IsCA: true, BasicConstraintsValid: true,
	}
	template.Subject.CommonName = "test"
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	assert.NoError(s.t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	assert.NoError(s.t, err)
	s.writeFile("cert.pem", string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert})))
	s.writeFile("key.pem", string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private})))
}

func TestConnect_ExternalServerWithTLSAndUsers(t *testing.T) {
	sh := newShell(t)
	sh.startProvider(fake.Echo)
	sh.writeCertificate()
	user, err := nkeys.CreateUser()
	assert.NoError(t, err)
	public, _ := user.PublicKey()
	seed, _ := user.Seed()
	sh.writeFile("user.nk", string(seed))
	sh.writeFile("nats.conf", fmt.Sprintf(`
		listen: "127.0.0.1:-1"
		jetstream {store_dir: "%[1]s/store"}
		tls {cert_file: "%[1]s/cert.pem", key_file: "%[1]s/key.pem", ca_file: "%[1]s/cert.pem", verify: true}
		authorization {users: [{user: me, password: %s}, {nkey: %s}]}`, sh.directory, secret, public))
	options, err := server.ProcessConfigFile(filepath.Join(sh.directory, "nats.conf"))
	assert.NoError(t, err)
	options.NoSigs = true
	natsServer := startExternalServer(t, options)
	url := natsServer.ClientURL()

	sh.runCommand(1, "submit", "get", "1", "--nats", url).waitForStderr("certificate")
	sh.runCommand(1, "submit", "get", "1", "--nats", url, "--tlsca", "cert.pem").waitForStderr("certificate")
	secure := sh.withEnv("NATS_URL="+url, "NATS_CA=cert.pem", "NATS_CERT=cert.pem", "NATS_KEY=key.pem")
	secure.runCommand(1, "submit", "job", "chat", "hi", "--nkey", "user.nk").waitForStderr("worker")

	worker := sh.startCommand("worker", "--http", "off", "--nats", strings.Replace(url, "://", "://me:"+secret+"@", 1),
		"--tlsca", "cert.pem", "--tlscert", "cert.pem", "--tlskey", "key.pem")
	worker.waitForStderr("worker started")
	worker.assertOmits(secret)
	secure.runCommand(0, "submit", "job", "chat", "hi", "--wait", "--nkey", "user.nk").assertStdout("hi\n")
	secure.runCommand(0, "worker", "dlq", "stats", "--user", "me", "--password", secret)
	secure.withEnv("NATS_USER=me", "NATS_PASSWORD="+secret).
		runCommand(0, "submit", "job", "chat", "hi", "--user", "customer", "--json").assertFields("user", "customer")
}
