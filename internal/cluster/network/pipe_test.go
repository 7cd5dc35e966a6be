package network

import (
	"errors"
	"net"
	"os"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/net/nettest"
)

func TestAPipeKeepsTheContractOfAConn(t *testing.T) {
	nettest.TestConn(t, func() (_, _ net.Conn, stop func(), _ error) {
		near, far := newPipe(&net.TCPAddr{})
		return near, far, func() { _, _ = near.Close(), far.Close() }, nil
	})
}

func TestAWriterGetsOnlySoFarAheadOfItsReader(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, _ := newPipe(&net.TCPAddr{})
		_ = near.SetDeadline(time.Now().Add(time.Hour))
		if n, err := near.Write(make([]byte, 2*pipeBytes)); n != pipeBytes || !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("wrote %d bytes, with the error %v", n, err)
		}
	})
}
