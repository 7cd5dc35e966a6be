//go:build unix

package main

import (
	"bufio"
	"context"
	"crypto/tls"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kauri/kauri/broker/brokertest"
	"github.com/kauri/kauri/internal/security/auth/authtest"
	"github.com/kauri/kauri/internal/testing/slow"
)

// startOnPipe runs kauri with its standard output and error on one pipe, and returns
// the pipe's two ends.
func startOnPipe(t *testing.T, args ...string) (cmd *exec.Cmd, reader, writer *os.File) {
	t.Helper()
	reader, writer, err := os.Pipe()
	check(t, err)
	ctx, cancel := context.WithTimeout(t.Context(), testPatience)
	cmd = exec.CommandContext(ctx, "kauri", args...)
	cmd.Dir, cmd.Env, cmd.Stdout, cmd.Stderr = t.TempDir(), []string{"GORACE=atexit_sleep_ms=0"}, writer, writer
	check(t, cmd.Start())
	t.Cleanup(func() {
		cancel()
		_, _, _ = cmd.Wait(), reader.Close(), writer.Close()
	})
	check(t, reader.SetReadDeadline(time.Now().Add(testPatience)))
	return cmd, reader, writer
}

// terminate wants the command to end by itself, and not to be killed.
func terminate(t *testing.T, cmd *exec.Cmd, wantStatus int) {
	t.Helper()
	check(t, cmd.Process.Signal(syscall.SIGTERM))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != wantStatus {
		t.Fatalf("the command ended with %v, and not with the status %d", err, wantStatus)
	}
}

func awaitLine(t *testing.T, lines *bufio.Scanner, text string) string {
	t.Helper()
	for lines.Scan() {
		if strings.Contains(lines.Text(), text) {
			return lines.Text()
		}
	}
	t.Fatalf("no line has %q: %v", text, lines.Err())
	return ""
}

func TestSIGTERMEndsAConsumerWhoseOutputIsBlockedAndCommitsNothingUnprinted(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	brokers := "--brokers=" + brokertest.Start(t, brokertest.Topic("t", 1)).Addr()
	produce := exec.CommandContext(t.Context(), "kauri", "produce", "t", brokers)
	produce.Stdin = strings.NewReader("first" + strings.Repeat(".", 900<<10) + "\nsecond\n") // more than a pipe holds
	if out, err := produce.CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	consumer, output, _ := startOnPipe(t, "consume", "t", "--follow", "--group", "g", brokers)
	if _, err := io.ReadFull(output, make([]byte, 1)); err != nil {
		t.Fatal(err)
	}
	terminate(t, consumer, 1)
	expect(t, nil, `^first\.+\nsecond\n$`, "kauri", "consume", "t", "--group", "g", brokers)
}

func TestSIGTERMStopsABrokerWhoseLogIsBlocked(t *testing.T) {
	slow.Test(t)
	t.Parallel()
	server, log, writer := startOnPipe(t, "serve", "--listen", "127.0.0.1:0")
	awaitLine(t, bufio.NewScanner(log), "msg=serving")
	// Fill the pipe to its last byte. The broker shares this end, and must find it blocking again.
	fd := int(writer.Fd())
	check(t, syscall.SetNonblock(fd, true))
	for err := error(nil); err == nil; {
		_, err = syscall.Write(fd, []byte{'.'})
	}
	check(t, syscall.SetNonblock(fd, false))
	terminate(t, server, 0)
}

func TestABrokerOutlivesTheReaderOfItsLog(t *testing.T) {
	server, log, _ := startOnPipe(t, "serve", "--listen", "127.0.0.1:0")
	awaitLine(t, bufio.NewScanner(log), "msg=serving")
	check(t, log.Close())
	terminate(t, server, 0)
}

func TestSIGHUPReloadsTheTLSFiles(t *testing.T) {
	authority := authtest.NewAuthority(t)
	keystore := authority.Issue("old")
	server, log, _ := startOnPipe(t, "serve", "--set", "listeners=SSL://127.0.0.1:0", "--set", "ssl.keystore.location="+keystore)
	lines := bufio.NewScanner(log)
	address := serving.FindStringSubmatch(awaitLine(t, lines, "msg=serving"))[1]
	reload := func(replacement, wantLogged, wantName string) {
		t.Helper()
		check(t, os.Rename(replacement, keystore))
		check(t, server.Process.Signal(syscall.SIGHUP))
		awaitLine(t, lines, wantLogged)
		conn, err := tls.Dial("tcp", address, &tls.Config{InsecureSkipVerify: true}) // the name below is what is checked
		check(t, err)
		defer conn.Close()
		if name := conn.ConnectionState().PeerCertificates[0].Subject.CommonName; name != wantName {
			t.Errorf("the certificate is that of %q, and not of %q", name, wantName)
		}
	}
	reload(authority.Issue("new"), "loaded changed TLS files", "new")
	reload(authtest.Write(t, "not a key"), "the old ones stay in use", "new")
	terminate(t, server, 0)
}
