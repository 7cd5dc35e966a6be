package kauri_test

import (
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"

	"github.com/yuin/goldmark"
	"github.com/yuin/goldmark/ast"
	"github.com/yuin/goldmark/extension"
	"github.com/yuin/goldmark/text"
)

var (
	// GitHub makes a heading's anchor by dropping these characters, and putting hyphens for spaces.
	notInAnchor  = regexp.MustCompile(`[^\pL\pM\pN_ -]`)
	internalPath = regexp.MustCompile(`(?:^|[^\w/]|\./)(internal(?:/[\w-]+)+(?:\.go\b)?)`)
)

// A markdownPage is what one file offers to links, and what it refers to.
type markdownPage struct {
	anchors map[string]bool
	links   []string // of links and images
	code    string   // all that is in backticks
}

func parseMarkdown(source []byte) markdownPage {
	page := markdownPage{anchors: map[string]bool{}}
	document := goldmark.New(goldmark.WithExtensions(extension.GFM)).Parser().Parse(text.NewReader(source))
	var words string // the text since the start of the last heading
	_ = ast.Walk(document, func(node ast.Node, entering bool) (ast.WalkStatus, error) {
		if entering {
			if node.Kind() == ast.KindHeading {
				words = ""
			}
			return ast.WalkContinue, nil
		}
		switch node := node.(type) {
		case *ast.Link:
			page.links = append(page.links, string(node.Destination))
		case *ast.Image:
			page.links = append(page.links, string(node.Destination))
		case *ast.FencedCodeBlock:
			page.code += string(node.Lines().Value(source))
		case *ast.Text:
			words += string(node.Value(source))
			if node.Parent().Kind() == ast.KindCodeSpan {
				page.code += string(node.Value(source)) + "\n"
			}
		case *ast.Heading:
			first := strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(words), ""), " ", "-")
			anchor := first
			for repeat := 1; page.anchors[anchor]; repeat++ {
				anchor = fmt.Sprint(first, "-", repeat)
			}
			page.anchors[anchor] = true
		}
		return ast.WalkContinue, nil
	})
	return page
}

func TestMarkdownRefersToWhatExists(t *testing.T) {
	const template = "bench/report/page.md" // its links are checked in the page that is made from it
	project, pages := os.DirFS("."), map[string]markdownPage{}
	err := fs.WalkDir(project, ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() && (name == ".git" || entry.Name() == "node_modules") {
			return fs.SkipDir
		}
		if err != nil || path.Ext(name) != ".md" || name == template {
			return err
		}
		source, err := fs.ReadFile(project, name)
		pages[name] = parseMarkdown(source)
		return err
	})
	if err != nil || len(pages["README.md"].links) == 0 {
		t.Fatalf("found %d Markdown files, and no link in the README: %v", len(pages), err)
	}
	exists := func(name string) bool {
		_, err := fs.Stat(project, name)
		return err == nil
	}
	for name, page := range pages {
		for _, link := range page.links {
			parsed, err := url.Parse(link)
			if err != nil {
				t.Errorf("%s: %v", name, err)
				continue
			}
			target := name
			if parsed.Path != "" {
				target = path.Join(path.Dir(name), parsed.Path)
			}
			switch {
			case parsed.IsAbs():
			case !exists(target):
				t.Errorf("%s: the link %s leads to no file", name, link)
			case parsed.Fragment != "" && path.Ext(target) == ".md" && !pages[target].anchors[parsed.Fragment]:
				t.Errorf("%s: the link %s leads to no heading", name, link)
			}
		}
		for _, match := range internalPath.FindAllStringSubmatch(page.code, -1) {
			if !exists(match[1]) && !exists(path.Join(path.Dir(name), match[1])) {
				t.Errorf("%s: there is no %s", name, match[1])
			}
		}
	}
}
