package metrics

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/kauri/kauri/internal/health"
)

// report returns what is wrong with the node, whose sources are nil unless it serves.
func (m *Monitor) report(serving *Sources) health.Report {
	if serving == nil {
		return health.WhileNotServing(m.disk.Status())
	}
	return serving.Node.Health.Report()
}

// serveReadiness lists every problem, one a line. The query chooses which of them make it fail:
// by default those of an unready node, with strict all, and with exclude=KIND not that kind.
func (m *Monitor) serveReadiness(w http.ResponseWriter, r *http.Request) {
	serving, query := m.Serving.Load(), r.URL.Query()
	var lines []string
	status := http.StatusOK
	for _, p := range m.report(serving).Problems {
		lines = append(lines, strings.ReplaceAll(p.String(), "\n", "; "))
		if (p.Unready || query.Has("strict")) && !slices.Contains(query["exclude"], string(p.Kind)) {
			status = http.StatusServiceUnavailable
		}
	}
	if query.Has("in-sync") && (serving == nil || !serving.Node.Health.InSync()) {
		lines, status = append(lines, "a replica is out of sync"), http.StatusServiceUnavailable
	}
	if lines == nil {
		lines = []string{"ok"}
	}
	writeText(w, status, strings.Join(lines, "\n"))
}

func writeText(w http.ResponseWriter, status int, text string) {
	w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(status)
	_, _ = fmt.Fprintln(w, text) // only the reader can have gone
}
