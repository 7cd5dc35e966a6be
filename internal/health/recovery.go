package health

// This file has the problems that "kauri cluster recover" can leave behind.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/cluster/metadata"
	"github.com/kauri/kauri/internal/cluster/quorum"
	"github.com/kauri/kauri/internal/settings"
)

func (w *Watch) afterRecovery(image *metadata.Image) (problems []Problem) {
	var rivals []string
	for _, r := range w.member.Quorum.Rivals() {
		rivals = append(rivals, fmt.Sprintf("node %d at %s is in %s", r.Member.ID, r.Member.Address, kinship(image, r)))
	}
	if rivals != nil {
		problems = append(problems, newProblem(SplitCluster, "clients may write to either of two clusters: "+strings.Join(rivals, "; ")+
			". Choose one and stop the other; see 'Two clusters after a recovery' in docs/cluster.md"))
	}
	if w.member.Settings.Expiry(image).Paused {
		problems = append(problems, newProblem(CleaningPaused, settings.CleaningPaused+" is set, as after a recovery, so nothing expires or is compacted "+
			"and the disk fills. Check the topics' retention, and then run 'kauri cluster resume-cleaning'"))
	}
	return problems
}

func kinship(own *metadata.Image, rival quorum.Identity) string {
	switch {
	case slices.Contains(rival.Former, own.ClusterID):
		return "a cluster that was recovered from this one"
	case slices.Contains(own.FormerClusters, rival.Cluster):
		return "the cluster that this one was recovered from"
	}
	return "a cluster that was recovered from another survivor"
}
