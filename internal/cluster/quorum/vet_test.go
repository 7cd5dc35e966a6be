package quorum

import (
	"testing"

	"github.com/kauri/kauri/vfs"
)

func TestACommandThatANodeWouldHaltAtIsNotProposed(t *testing.T) {
	disk := vfs.NewMemory()
	n, err := openNode(disk, true)
	must(t, err)
	for _, command := range []string{
		`{"version":1,"kind":"takeProducerIDs","command":{"count":1,"more":1}}`,
		`{"version":1,"kind":"later","command":{}}`,
		`{"version":3,"kind":"raiseVersion","command":{}}`,
		`{"version":2,"kind":"storeSettings","command":{}}`, // known here, but the version has not been raised
		`not JSON`,
	} {
		last := n.raft.LastIndex()
		if _, err := n.askLeader(t.Context(), &Request{Command: []byte(command)}); err == nil || n.raft.LastIndex() != last {
			t.Errorf("%s was proposed: %v", command, err)
		}
	}
	must(t, n.Close())

	n, err = openNode(disk, false)
	must(t, err)
	defer n.Close()
	_, err = n.Propose(t.Context(), TakeProducerIDs{1})
	must(t, err)
}
