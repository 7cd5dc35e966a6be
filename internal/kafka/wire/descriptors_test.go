package wire

import (
	"math"
	"testing"

	"github.com/kauri/kauri/internal/store/fdpool"
)

func TestConnectionsLeaveDescriptorsForFiles(t *testing.T) {
	server := NewServer(Config{MaxConnections: math.MaxInt})
	defer server.Close()
	server.connections = fdpool.ProcessLimit()/3 - 1
	if !server.admit() || server.admit() {
		t.Errorf("it admits %d of %d", server.config.MaxConnections, fdpool.ProcessLimit())
	}
}
